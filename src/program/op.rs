//! The instruction set. Each operation lists what it reads, then what it writes; `[x]` may be absent.

use crate::graph::Dropout;
use crate::spec::{Activation, Attention, Convolution, Power, Recurrence, Shape, Tuning, Window};

/// The weight is `[inputs, outputs]`.
#[derive(Clone, Copy, Debug)]
pub struct Dense {
    pub inputs: usize,
    pub outputs: usize,
}

impl Dense {
    pub fn between(from: Shape, to: Shape) -> Self {
        Self { inputs: from.channels(), outputs: to.channels() }
    }
}

/// A loss that has a target for each element of the output.
#[derive(Clone, Copy, Debug)]
pub enum Criterion {
    /// Over each run of `width` logits, whose targets need not add up to 1. Its mean is over those runs.
    CrossEntropy {
        width: usize,
    },
    Bce,
    Mse,
    Mae,
    Huber(f32),
}

/// Element-wise work on the first result of another operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tail {
    /// Reads one more value, and adds it.
    pub adds: bool,
    pub last: Option<Last>,
}

#[derive(Clone, Copy, Debug)]
pub enum Last {
    /// If it `keeps` its input as the first result, it writes one more value.
    Activate { activation: Activation, keeps: bool },
    /// Reads one more value, as [`Op::ActivationGradient`] does.
    Gradient(Activation),
}

/// What a worker does with others, through main memory. No engine sees these.
#[derive(Clone, Copy, Debug)]
pub enum Exchange {
    /// `x →`, to a part of the same replica.
    Send { to: usize },
    /// `→ x`
    Receive { from: usize },
    /// `gradients… →`, to all replicas.
    Post,
    /// `→ gradients…`: the mean over all replicas of the oldest that were posted.
    Collect,
    /// `values… → means…` over all replicas.
    Mean,
    /// `mean, variance → mean, variance, running mean, running variance`, of all replicas' samples together.
    Moments { momentum: f64, positions: usize },
    /// `gradient →` of this parameter, to the server.
    Push(usize),
    /// `→ gradient` of this parameter, which a worker has pushed.
    Accept(usize),
}

#[derive(Clone, Debug)]
pub enum Op {
    /// `x, weight, [bias] → y`
    Dense { dense: Dense, relu: bool },
    /// `dy, weight → dx`
    DenseInputGradient(Dense),
    /// `x, dy → dw`
    DenseWeightGradient(Dense),
    /// `x, dy → weight, [moments]`: the two are a gradient and its update.
    DenseUpdate(Dense, Tuning),
    /// `x, weight, [bias] → y`
    Conv { conv: Convolution, relu: bool },
    /// `dy, weight → dx`
    ConvInputGradient(Convolution),
    /// `x, dy → dw`
    ConvWeightGradient(Convolution),
    /// `ids, table → y`
    Embed,
    /// `ids, dy → d_table`
    EmbedGradient,
    /// `gates, weight, bias → y, kept`
    Recur(Recurrence),
    /// `y, kept, dy, weight → d_gates, the state before each token, the gradient of that state's share of the gates`
    RecurGradient(Recurrence),

    /// `x → y, winners`. What `winners` holds is the device's own affair.
    MaxPool { window: Window, channels: usize },
    /// `dy, winners → dx`
    MaxPoolGradient { window: Window, channels: usize },
    /// `x → y`
    AveragePool { window: Window, channels: usize },
    /// `dy → dx`
    AveragePoolGradient { window: Window, channels: usize },

    /// `x, weight, bias → y, stats, running mean, running variance`
    BatchNorm { eps: f64, momentum: f64, relu: bool },
    /// `x, weight, bias, running mean, running variance → y`
    FixedBatchNorm { eps: f64, relu: bool },
    /// `x, dy, weight, stats → dx, d_weight, d_bias`
    BatchNormGradient,
    /// `dy, weight, running variance → dx`
    FixedBatchNormGradient { eps: f64 },
    /// `x → mean, variance`. With the next two it is batch-norm where other workers have part of the batch.
    Moments,
    /// `x, dy, mean, variance → d_weight, d_bias`
    AffineGradient { eps: f64 },
    /// `x, dy, mean, variance, weight, d_weight, d_bias → dx`
    NormInputGradient { eps: f64 },
    /// `x, weight, [bias] → y, stats`. Only a centered norm has a bias.
    LayerNorm { eps: f64, centered: bool },
    /// `x, dy, weight, stats → dx, d_weight, d_bias`
    LayerNormGradient { centered: bool },
    /// `x, weight, bias → y, stats`
    GroupNorm { groups: usize, eps: f64 },
    /// `x, dy, weight, stats → dx, each sample's d_weight, each sample's d_bias`
    GroupNormGradient { groups: usize },

    /// `qkv, [mask] → y, probabilities`
    Attend(Attention),
    /// `qkv, probabilities, dy, [mask] → d_qkv`
    AttendGradient(Attention),

    /// `x → y`
    Activate(Activation),
    /// `y or x, dy → dx`
    ActivationGradient(Activation),
    /// `x → y`
    Power(Power),
    /// `x → y`: each channel with those around it.
    SumNeighbours { width: usize, before: usize, after: usize },
    /// `x → y`
    Softmax { width: usize },
    /// `y, dy → dx`
    SoftmaxGradient { width: usize },
    /// `x → mask`, of which `x` only says what device it is for.
    Mask(Dropout),
    /// `a, b → y`
    Add,
    /// `a, b → y`
    Multiply,
    /// `x → y`
    Scale(f32),
    /// `x, row → y`
    AddRow,
    /// `x → row`
    SumRows,
    /// `x → y`: every `positions` rows added up, times `factor`.
    SumPositions { positions: usize, width: usize, factor: f32 },
    /// `x → y`: each row repeated, times `factor`.
    Spread { positions: usize, width: usize, factor: f32 },
    /// `x → y`, for each sample.
    Transpose { rows: usize, columns: usize },
    /// `a, b, … → y`, side by side.
    Concat { positions: usize },
    /// `x → y`: as many columns as `y` has, from `first` on.
    Columns { positions: usize, first: usize },
    /// `x → y`: each sample, with zeros after it.
    PadWithZeros,
    /// `row → y`: the row, once for each sample.
    Tile,

    /// `logits, labels → scores, gradient of the mean loss`
    CrossEntropy { smoothing: f32 },
    /// `outputs, targets → each element's loss, gradient of the mean loss`
    Compare(Criterion),
    /// `gradient → parameter, [moments]`
    Update(Tuning),
    /// `gradient → sum`: adds the piece's share, or starts with it.
    Accumulate,
    /// `gradients… → factor` that brings their norm down to this, or 1.
    ClipFactor(f64),
    /// `x → norm`
    Norm,
    /// `x, factor → y`
    ScaleBy,
    /// `parameter → average`, which keeps this share of itself. The first update copies.
    Average(f64),

    /// Its operands are those of the exchange.
    Exchange(Exchange),
    /// The operands of the one, and then those of the other.
    Then(Box<Op>, Tail),
}

impl Op {
    pub fn without_tail(&self) -> (&Op, Tail) {
        if let Op::Then(op, tail) = self { (op, *tail) } else { (self, Tail::default()) }
    }
}

impl Tail {
    /// Takes its own off the end of what an instruction reads: what it adds, and what its gradient needs.
    pub fn take_reads<T: Copy>(self, reads: &mut &[T]) -> [Option<T>; 2] {
        let mut take = |is_there: bool| is_there.then(|| *reads.split_off_last().expect("the compiler put it there"));
        let kept = take(matches!(self.last, Some(Last::Gradient(_))));
        [take(self.adds), kept]
    }

    pub fn writes_beside(self) -> bool {
        matches!(self.last, Some(Last::Activate { keeps: true, .. }))
    }
}
