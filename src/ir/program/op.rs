//! The instruction set. Each operation's comment lists `what it reads → what it writes`; an `[x]` may be absent.

use std::sync::Arc;

use super::format::ElementFormat;
use super::loops::{Loops, MatMul};
use crate::ir::model::{Draw, Dropout};
use crate::spec::{Activation, Attention, Convolution, Power, Recurrence, Shape, Tuning, Window};

/// The size of a dense layer, whose weight is `[inputs, outputs]`.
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

/// Attention, and which of its optional operands it has.
#[derive(Clone, Debug)]
pub struct AttentionCall {
    pub attention: Attention,
    pub dropout: Option<Dropout>,
    pub has_lengths: bool,
    /// The mask is `[T, T]`, for each sample or for all. It is 0 where a query does not see a key.
    pub has_mask: bool,
}

impl AttentionCall {
    /// Finds the lengths and the mask among the optional operands.
    pub fn optional<T: Copy>(&self, operands: &[T]) -> [Option<T>; 2] {
        let mut operands = operands.iter().copied();
        [self.has_lengths, self.has_mask].map(|is_there| if is_there { operands.next() } else { None })
    }
}

/// A last dense layer with its cross-entropy. `factor` is that of the loss among those of all heads.
#[derive(Clone, Copy, Debug)]
pub struct HeadLoss {
    pub dense: Dense,
    /// The rows of a sample. The mean is over all of them, even if their padding is left out.
    pub tokens: usize,
    /// The elements from one row of logits to the next. On a GPU, rows are padded so that they are aligned.
    pub pitch: usize,
    /// Whether the weight is an embedding's table, and so `[outputs, inputs]`.
    pub is_tied: bool,
    pub has_bias: bool,
    pub smoothing: f32,
    pub factor: f32,
}

impl HeadLoss {
    /// The words of a GPU's copies of the weight, which has the `format` of the logits, and of its gradient. Rows that need no
    /// padding need no copy in f32.
    pub fn copied_words(&self, format: ElementFormat, trains: bool) -> [usize; 2] {
        let (is_padded, len) = (self.pitch > self.dense.outputs, self.dense.inputs.saturating_mul(self.pitch));
        [
            if is_padded || format != ElementFormat::F32 { format.words(len) } else { 0 },
            if is_padded && trains { len } else { 0 },
        ]
    }
}

/// Random numbers, keyed by the sample and the path. With a `seed`, they are keyed by that and the update instead.
#[derive(Clone, Debug)]
pub struct Draws {
    pub draw: Draw,
    pub path: String,
    pub seed: Option<u64>,
}

/// The element-wise work that is fused into a kernel and applied to its first result: an addition, and then `last`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue {
    /// On the CPU, an [`Op::FixedBatchNorm`] may come before all else. Its four parameters follow the operation's own operands.
    pub norm: Option<EpilogueNorm>,
    /// Whether it reads one more value, such as a residual, and adds it.
    pub adds: bool,
    pub last: Option<EpilogueEnd>,
    /// On CUDA, a batch-norm with this `eps` may be applied to the addend. It reads its weight, bias, mean and variance.
    pub addend_norm: Option<f64>,
    /// It may also take sums down the result's columns, on a CPU only moments. Their operands follow those of the other stages.
    pub sums: Option<ColumnSums>,
    /// It may write the result once more, to a last value that has a narrower format.
    pub copies: bool,
}

/// The settings of a batch-norm in an epilogue.
#[derive(Clone, Copy, Debug)]
pub struct EpilogueNorm {
    pub eps: f64,
    pub relu: bool,
}

/// An operation of batch-norm that an epilogue carries out. Its operands are that operation's, without the result itself.
#[derive(Clone, Copy, Debug)]
pub enum ColumnSums {
    Moments,
    AffineGradient { eps: f64 },
}

impl ColumnSums {
    /// The number of values that it reads. It writes two.
    pub fn reads(self) -> usize {
        if let ColumnSums::Moments = self { 0 } else { 3 }
    }
}

/// The last stage of an epilogue.
#[derive(Clone, Copy, Debug)]
pub enum EpilogueEnd {
    /// Applies an activation. With `keeps_input`, the first result stays as it is, and one more value is written.
    Activate { activation: Activation, keeps_input: bool },
    /// Applies an activation's gradient. It reads one more value, the activation's output or its input.
    Gradient(Activation),
}

/// Communication between workers. The worker carries it out itself, and no backend's dispatch sees it.
#[derive(Clone, Copy, Debug)]
pub enum Exchange {
    /// `x →`: sends a value to another part of the same replica, which knows it by the number `value`.
    Send { to: usize, value: usize },
    /// `→ x`
    Receive { from: usize },
    /// `gradients… →`: starts the all-reduce of a bucket of gradients, and does not wait for it.
    AllReduceStart,
    /// `→ [gradients…]`: waits for the oldest all-reduce that was started, and gives its mean over all replicas. If it
    /// writes nothing, the next instructions take the gradients one by one.
    AllReduceFinish,
    /// `values… → means…`: a blocking all-reduce, which averages over all replicas.
    AllReduceMean,
    /// `mean, variance → mean, variance, running mean, running variance`: pools synchronized batch-norm's statistics.
    Moments { momentum: f64, positions: usize },
    /// `x → all`: stacks the samples of all replicas.
    GatherBatch,
    /// `d_all → dx`: gives each replica the gradient that all of them have for its samples.
    ScatterBatch,
    /// `slice → whole`: joins the slices that the replicas have.
    GatherShards,
    /// `gradient → slice`: gives each replica its slice of the mean over all of them.
    ScatterGradient,
    /// `gradient →`: sends this parameter's gradient to the parameter server.
    PushGradient(usize),
    /// `→ gradient`: takes a gradient that has come from other workers.
    AcceptGradient(GradientSource),
    /// `→ parameter, [moments]`: on a CPU, does that and the optimizer's update in one pass.
    ApplyGradient(GradientSource, Tuning),
    /// `x, dy → weight, [moments]`: a dense weight's gradient, its all-reduce and its update, of which each CPU does some rows.
    SlicedUpdate(Dense, Tuning),
}

/// Where a gradient has come from.
#[derive(Clone, Copy, Debug)]
pub enum GradientSource {
    /// It is the next one of the all-reduce that was finished last.
    AllReduce,
    /// A worker has pushed it to the server, for the parameter with this number.
    Push(usize),
}

/// What an instruction computes: a primitive, or else a tuned operation. Every backend has all of them.
#[derive(Clone, Debug)]
pub enum Op {
    /// Element-wise work, reductions and copies. The loops name their own operands.
    Loops(Arc<Loops>),
    /// `a, b → c`
    MatMul(Box<MatMul>),
    /// `ids, table → y`
    Gather,
    /// `ids, dy → d_table`
    ScatterAdd,
    /// `→ y`
    Draw(Draws),
    /// `x → mask`: draws a dropout mask. `x` only says what device it is for.
    Mask(Dropout),

    /// `x, weight, [bias] → y`
    Dense { dense: Dense, relu: bool },
    /// `dy, weight → dx`
    DenseInputGradient(Dense),
    /// `x, dy → dw`
    DenseWeightGradient(Dense),
    /// `x, weight, [bias] → y`
    Conv { conv: Convolution, relu: bool },
    /// `dy, weight → dx`
    ConvInputGradient(Convolution),
    /// `x, dy → dw`
    ConvWeightGradient(Convolution),
    /// `dy → d_bias`: adds up all rows.
    BiasGradient,
    /// `gates, weight, bias → y, kept`: an LSTM or a GRU over all tokens. `kept` is saved for the gradient.
    Recur(Recurrence),
    /// `y, kept, dy, weight → d_gates, the state before each token, the gradient of that state's share of the gates`
    RecurGradient(Recurrence),

    /// `x → y, winners`: `winners` says where each maximum came from, in a format of the backend's choice.
    MaxPool { window: Window, channels: usize },
    /// `dy, winners → dx`
    MaxPoolGradient { window: Window, channels: usize },
    /// `x → y`
    AveragePool { window: Window, channels: usize },
    /// `dy → dx`
    AveragePoolGradient { window: Window, channels: usize },
    /// `x → y`: adds up every `positions` rows, and multiplies by `factor`.
    GlobalPool { positions: usize, width: usize, factor: f32 },

    /// `x, weight, bias → y, stats, running mean, running variance`
    BatchNorm { eps: f64, momentum: f64, relu: bool },
    /// `x, weight, bias, running mean, running variance → y`: batch-norm with given statistics, as in evaluation.
    FixedBatchNorm { eps: f64, relu: bool },
    /// `x, dy, weight, stats → dx, d_weight, d_bias`
    BatchNormGradient,
    /// `dy, weight, running variance → dx`
    FixedBatchNormGradient { eps: f64 },
    /// `x → mean, variance`. With the next two it makes a batch-norm whose sums are pooled with other replicas', or fused.
    Moments,
    /// `x, dy, mean, variance → d_weight, d_bias`
    AffineGradient { eps: f64 },
    /// `x, dy, mean, variance, weight, d_weight, d_bias → dx`
    NormInputGradient { eps: f64 },
    /// `x, weight, [bias] → y, stats`. Only a centered norm has a bias.
    LayerNorm { eps: f64 },
    /// `x, dy, weight, stats → dx, d_weight, d_bias`
    LayerNormGradient { centered: bool },
    /// `x, weight, bias → y, stats`
    GroupNorm { groups: usize, eps: f64 },
    /// `x, dy, weight, stats → dx, each sample's d_weight, each sample's d_bias`
    GroupNormGradient { groups: usize },
    /// `x → y`: adds to each channel those around it. With the next it makes the local response norm.
    SumNeighbours { width: usize, before: usize, after: usize },
    /// `x → y`
    Power(Power),

    /// `qkv, [lengths], [mask] → y, stats`. `stats` has room for a number for each head of each token.
    Attend(AttentionCall),
    /// `qkv, y, stats, dy, [lengths], [mask] → d_qkv`: it computes the probabilities again.
    AttendGradient(AttentionCall),
    /// `x → y`
    Softmax { width: usize },
    /// `y, dy → dx`
    SoftmaxGradient { width: usize },
    /// `logits, labels → scores, gradient of the mean loss`
    CrossEntropy { smoothing: f32 },
    /// `logits, targets → each element's loss, gradient of the mean over rows`. The targets need not add up to 1.
    SoftCrossEntropy { width: usize },

    /// `gradient → parameter, [moments]`: the optimizer's update.
    Update(Tuning),
    /// `gradient → sum`: gradient accumulation. It adds this step's share to the sum, or starts the sum with it.
    Accumulate,
    /// `gradients… → factor`: gradient clipping's factor, which brings their norm down to this number, or else is 1.
    ClipFactor(f64),
    /// `x → norm`
    Norm,
    /// `parameter → average`: the exponential moving average with this decay. The first update copies.
    Average(f64),

    /// Communication with other workers, whose operands the [`Exchange`] lists.
    Exchange(Exchange),
    /// An operation with a fused epilogue, whose operands follow the operation's own.
    WithEpilogue(Box<Op>, Epilogue),
    /// A wide last layer that is fused with its loss:
    /// `x, labels, weight, [bias], [weights of the rows] → scores, scratch, [dx, [d_weight, [d_bias]]]`
    HeadLoss(HeadLoss),
    /// `values… → copies…`: on CUDA, rounds each to bf16.
    Round,
    /// What takes the place of other operations in a program that is compiled for the CPU's kernels.
    OnCpu(CpuOp),
}

/// The operations that save time or memory on a CPU. A program for another device does the same work without them.
#[derive(Clone, Debug)]
pub enum CpuOp {
    /// `x, dy → weight, [moments]`: the weight's gradient, fused with its optimizer update.
    DenseUpdate(Dense, Tuning),
    /// `x, dy, winners → dw`: a convolution's, where the two are those of the max pooling after it, which has this window.
    PooledWeightGradient(Convolution, Window),
    /// `dy, winners, weight → dx`: likewise.
    PooledInputGradient(Convolution, Window),
    /// [`Op::RecurGradient`] without its last result, which for an LSTM equals the first.
    LstmGradient(Recurrence),
    /// `qkv, positions → y, cache`: each sample is the next token of one text.
    AttendToCache(Attention),
    /// `x, lengths → y`: puts the rows of all real tokens one after the other.
    PackRows { tokens: usize },
    /// `x, lengths → y`: undoes that, with zeros as padding.
    UnpackRows { tokens: usize },
    /// `x → y`: from f32 to bf16, or back.
    Convert,
}

impl Op {
    /// The name of its variant, or of that which has the epilogue.
    pub fn name(&self) -> String {
        format!("{:?}", self.without_epilogue().0).chars().take_while(char::is_ascii_alphabetic).collect()
    }

    /// Whether it is a dense layer's or a convolution's product of its first two operands.
    pub fn is_product(&self) -> bool {
        matches!(
            self,
            Op::Dense { .. }
                | Op::DenseInputGradient(_)
                | Op::DenseWeightGradient(_)
                | Op::Conv { .. }
                | Op::ConvInputGradient(_)
                | Op::ConvWeightGradient(_)
        )
    }

    pub fn without_epilogue(&self) -> (&Op, Epilogue) {
        if let Op::WithEpilogue(op, epilogue) = self { (op, *epilogue) } else { (self, Epilogue::default()) }
    }
}

impl Epilogue {
    /// Takes the epilogue's operands off the end of `reads`: its addend, and what its activation's gradient reads.
    pub fn take_reads<T: Copy>(self, reads: &mut &[T]) -> [Option<T>; 2] {
        *reads = &reads[..reads.len() - self.sums.map_or(0, ColumnSums::reads) - self.addend_norm.map_or(0, |_| 4)];
        let mut take =
            |is_there: bool| is_there.then(|| *reads.split_off_last().expect("epilogue fusion put it there"));
        let kept = take(matches!(self.last, Some(EpilogueEnd::Gradient(_))));
        let addend = take(self.adds);
        *reads = &reads[..reads.len() - self.norm.map_or(0, |_| 4)];
        [addend, kept]
    }

    /// Whether the activation goes to one more output, beside the operation's first result.
    pub fn writes_beside(self) -> bool {
        matches!(self.last, Some(EpilogueEnd::Activate { keeps_input: true, .. }))
    }
}
