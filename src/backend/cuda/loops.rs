//! Prints each loop of tensor code as the source of a CUDA kernel, and launches its matmuls.
//!
//! The stores that reduce the same axes share a kernel. Sizes that do not grow with the batch are constants in it.

use std::fmt::Write;

use super::driver::Arg::{self, Float, In, Int, Out};
use super::driver::{DeviceMatrix, DeviceSlice, Gemm, KernelFile, activation_kind, pack_len};
use super::recorder::Recorder;
use super::variable::Variable;
use crate::ir::program::loops::{
    Access, DrawnMask, LoopNest, LoopStore, Loops, MatMul, Scalar, ScalarFunction, Uniform,
};
use crate::ir::scalar::{Binary, Reduction, Unary};
use crate::spec::Activation;

/// With fewer results than this, a long sum is shared among blocks even if it goes along rows.
const FEW_ROWS: usize = 64;

fn index(Access { offset, strides, .. }: &Access) -> String {
    let terms = strides.iter().enumerate().filter(|(_, stride)| **stride != 0);
    terms.fold(offset.to_string(), |sum, (axis, stride)| format!("{sum} + i{axis} * {stride}"))
}

fn expression(function: ScalarFunction, operands: &[usize]) -> String {
    let [a, b, c] = [0, 1, 2].map(|at| format!("v{}", operands[at.min(operands.len() - 1)]));
    let activation = |own: Activation| {
        let (kind, leak) = activation_kind(own);
        format!("activation<{kind}>(__uint_as_float({}u))", leak.unwrap_or(0.0).to_bits())
    };
    match function {
        ScalarFunction::Unary(Unary::Negate) => format!("-{a}"),
        ScalarFunction::Unary(Unary::Abs) => format!("fabsf({a})"),
        ScalarFunction::Unary(Unary::Sign) => format!("sign({a})"),
        ScalarFunction::Unary(Unary::Floor) => format!("floorf({a})"),
        ScalarFunction::Unary(Unary::Exp) => format!("expf({a})"),
        ScalarFunction::Unary(Unary::Log) => format!("logf({a})"),
        ScalarFunction::Unary(Unary::Log1p) => format!("log1pf({a})"),
        ScalarFunction::Unary(Unary::Expm1) => format!("expm1f({a})"),
        ScalarFunction::Unary(Unary::Sqrt) => format!("sqrtf({a})"),
        ScalarFunction::Unary(Unary::Sin) => format!("sinf({a})"),
        ScalarFunction::Unary(Unary::Cos) => format!("cosf({a})"),
        ScalarFunction::Unary(Unary::Erf) => format!("erff({a})"),
        ScalarFunction::Unary(Unary::Activate(own)) => format!("{}.activated({a})", activation(own)),
        ScalarFunction::Binary(Binary::Add) => format!("{a} + {b}"),
        ScalarFunction::Binary(Binary::Subtract) => format!("{a} - {b}"),
        ScalarFunction::Binary(Binary::Multiply) => format!("{a} * {b}"),
        ScalarFunction::Binary(Binary::Divide) => format!("{a} / {b}"),
        ScalarFunction::Binary(Binary::Power) => format!("powf({a}, {b})"),
        ScalarFunction::Binary(Binary::Maximum) => format!("maximum({a}, {b})"),
        ScalarFunction::Binary(Binary::Minimum) => format!("minimum({a}, {b})"),
        ScalarFunction::Binary(Binary::Equal) => format!("{a} == {b}"),
        ScalarFunction::Binary(Binary::Less) => format!("{a} < {b}"),
        ScalarFunction::Binary(Binary::LessOrEqual) => format!("{a} <= {b}"),
        ScalarFunction::Binary(Binary::ActivationGradient(own)) => format!("{}.gradient({a}, {b})", activation(own)),
        ScalarFunction::Where => format!("{a} != 0 ? {b} : {c}"),
    }
}

/// The axes along which a store stays at one element.
fn reduced_axes(store: &LoopStore) -> Vec<usize> {
    (0..store.to.strides.len()).filter(|&axis| store.reduction.is_some() && store.to.strides[axis] == 0).collect()
}

/// How many neighbours along its last axis a thread of a plain map can load and store as one.
fn pack_of_map(loops: &Loops, one: &LoopNest, operands: &[DeviceSlice]) -> usize {
    let (mut run, mut packed) = (one.extents.last().map_or(1, |extent| extent.factor), Vec::new());
    let loads = one.loads().filter(|load| load.strides.last() == Some(&1));
    for access in loads.chain(one.stores.iter().map(|store| &store.to)) {
        let Some((1, outer)) = access.strides.split_last() else { return 1 };
        run = outer.iter().fold(run | access.offset, |bits, stride| bits | stride.unsigned_abs());
        packed.extend(operands.get(loops.position(access)).copied());
    }
    pack_len(run, packed)
}

/// A kernel's parameters as they are declared, and the arguments for them.
#[derive(Default)]
struct Signature {
    parameters: String,
    /// The statements that load whole packs, before the body runs for each of their elements.
    packed_loads: String,
    args: Vec<Arg>,
}

impl Signature {
    fn add(&mut self, declaration: String, arg: Arg) {
        _ = write!(self.parameters, "{declaration}, ");
        self.args.push(arg);
    }
}

/// Declares the positions along some `axes` that the number in the variable `flat` stands for.
fn positions(one: &LoopNest, axes: &[usize], flat: &str) -> String {
    let mut text = format!("unsigned {flat}_rest = {flat};\n");
    for (place, &axis) in axes.iter().enumerate().rev() {
        let size = if one.extents[axis].is_fixed() { one.extents[axis].factor.to_string() } else { format!("n{axis}") };
        _ = match place {
            0 => writeln!(text, "const int i{axis} = {flat}_rest;"),
            _ => writeln!(text, "const int i{axis} = {flat}_rest % {size}; {flat}_rest /= {size};"),
        };
    }
    text
}

impl Recorder {
    /// `operands` are what the instruction reads, and then what it writes.
    pub fn loops(&mut self, loops: &Loops, operands: &[DeviceSlice]) {
        let mut is_filled = vec![false; operands.len()];
        for one in &loops.loops {
            let mut kinds = Vec::new();
            for store in &one.stores {
                let (kind, output) = ((reduced_axes(store), store.reduction), loops.position(&store.to));
                let kept = (0..one.extents.len()).filter(|axis| !kind.0.contains(axis));
                let covers =
                    kept.map(|axis| one.extents[axis].at(self.sizes)).product::<usize>() == operands[output].len;
                if let Some(reduction) = store.reduction.filter(|_| !(covers && loops.loops.len() == 1))
                    && !std::mem::replace(&mut is_filled[output], true)
                {
                    let args = vec![Out(operands[output]), Float(reduction.identity())];
                    self.queue.each(KernelFile::Loops, "fill", args, operands[output].len);
                }
                if !kinds.contains(&kind) {
                    kinds.push(kind);
                }
            }
            // Reductions go first, because a plain store may overwrite what they load.
            kinds.sort_by_key(|(_, reduction)| reduction.is_none());
            for (axes, reduction) in kinds {
                let own = one.only(|store| reduced_axes(store) == axes && store.reduction == reduction);
                self.kernel(loops, &own, operands, &is_filled);
            }
        }
    }

    /// Declares what the loop needs, and returns the statements that compute each `v` at one point.
    /// With a `pack`, that point is so many along the last axis as the variable `at` says.
    fn body(
        &mut self,
        loops: &Loops,
        one: &LoopNest,
        operands: &[DeviceSlice],
        pack: Option<usize>,
        signature: &mut Signature,
    ) -> String {
        // The operands are numbered anew, so that equal loops of different instructions share their kernel.
        let stored = Vec::from_iter(one.stores.iter().map(|store| loops.position(&store.to)));
        stored
            .iter()
            .zip(0..)
            .for_each(|(&position, at)| signature.add(format!("Writer p{at}"), Out(operands[position])));
        let (mut known, mut uniforms, mut text) = (stored, Vec::new(), String::new());
        for (step, scalar) in one.scalars.iter().enumerate() {
            let value = match scalar {
                Scalar::Load(access) if loops.position(access) >= operands.len() => {
                    let DrawnMask { dropout, width } = &loops.masks[loops.position(access) - operands.len()];
                    signature.add(format!("In keys{step}"), self.variable(Variable::Keys(dropout.clone())));
                    signature.add(format!("float c{step}"), Float(dropout.p));
                    let further = pack.and(access.strides.last()).map(|stride| format!(" + at * {stride}"));
                    let index = format!("unsigned({}{})", index(access), further.unwrap_or_default());
                    format!("dropout_factor(keys{step}, {index} / {width}, {index} % {width}, c{step})")
                }
                Scalar::Load(access) => {
                    let position = loops.position(access);
                    if !known.contains(&position) {
                        signature.add(format!("Reader p{}", known.len()), In(operands[position]));
                        known.push(position);
                    }
                    let (number, index) = (known.iter().take_while(|&&own| own != position).count(), index(access));
                    match (pack, access.strides.last()) {
                        (Some(pack), Some(1)) => {
                            _ = writeln!(
                                signature.packed_loads,
                                "const auto pack{step} = p{number}.load<{pack}>({index});"
                            );
                            format!("pack{step}[at]")
                        }
                        (Some(_), Some(stride)) => format!("p{number}[{index} + at * {stride}]"),
                        _ => format!("p{number}[{index}]"),
                    }
                }
                &Scalar::Uniform(Uniform::Number(value)) => {
                    signature.add(format!("float c{step}"), Float(value as f32));
                    format!("c{step}")
                }
                Scalar::Uniform(own) => {
                    uniforms.push(own.clone());
                    format!("now[{}]", uniforms.len() - 1)
                }
                Scalar::Apply(function, operands) => expression(*function, operands),
            };
            _ = writeln!(text, "const float v{step} = {value};");
        }
        if !uniforms.is_empty() {
            signature.add("In now".into(), self.variable(Variable::Uniforms(uniforms)));
        }
        for (axis, extent) in one.extents.iter().enumerate().filter(|(_, extent)| !extent.is_fixed()) {
            signature.add(format!("int n{axis}"), Int(extent.at(self.sizes)));
        }
        text
    }

    /// Launches a loop whose stores are all of one kind.
    fn kernel(&mut self, loops: &Loops, one: &LoopNest, operands: &[DeviceSlice], is_filled: &[bool]) {
        let (reduced, reduction) = (reduced_axes(&one.stores[0]), one.stores[0].reduction);
        let kept = Vec::from_iter((0..one.extents.len()).filter(|axis| !reduced.contains(axis)));
        let [results, terms] =
            [&kept, &reduced].map(|axes| axes.iter().map(|&axis| one.extents[axis].at(self.sizes)).product());
        let mut signature = Signature::default();
        let pack = reduced.is_empty().then(|| if reduction.is_none() { pack_of_map(loops, one, operands) } else { 1 });
        let body = self.body(loops, one, operands, pack, &mut signature);
        let (at_result, at_term) = (positions(one, &kept, "result"), positions(one, &reduced, "term"));
        let combine = if reduction == Some(Reduction::Max) { "maximum" } else { "sum_of" };
        let for_stores = |line: &dyn Fn(usize, &LoopStore) -> String| {
            String::from_iter(one.stores.iter().enumerate().map(|(at, store)| line(at, store) + "\n"))
        };
        // What a store leaves in memory, given its `value`.
        let stored = |at: usize, store: &LoopStore, value: String| match is_filled[loops.position(&store.to)] {
            true => format!("{combine}(p{at}[{}], {value})", index(&store.to)),
            false => value,
        };
        let adding = for_stores(&|at, store| format!("sums[{at}] = {combine}(sums[{at}], v{});", store.scalar));
        let storing = for_stores(&|at, store| {
            format!("p{at}.store({}, {});", index(&store.to), stored(at, store, format!("sums[{at}]")))
        });
        let (Signature { parameters, packed_loads, mut args }, count) = (signature, one.stores.len().to_string());

        let is_along_rows = reduced.last() == Some(&(one.extents.len() - 1)) && (results >= FEW_ROWS || terms <= 1024);
        let definition = if let Some(pack) = pack {
            let keeping = for_stores(&|at, store| {
                format!("results[{at}][at] = {};", stored(at, store, format!("v{}", store.scalar)))
            });
            let storing = for_stores(&|at, store| format!("p{at}.store({}, results[{at}]);", index(&store.to)));
            let per_thread = if pack == 1 { 4 } else { 1 };
            self.queue.each_of(per_thread, KernelFile::Loops, "map", args, results / pack);
            format!(
                "void map({parameters}int packs) {{ each_pack<{pack}, {per_thread}>(packs, [&](unsigned result) {{
                {at_result}{packed_loads}Pack<{pack}> results[{count}];
                unrolled<{pack}>([&](int at) {{\n{body}{keeping}}});\n{storing}}}); }}"
            )
        } else if is_along_rows || reduction == Some(Reduction::Max) {
            args.extend([Float(reduction.map_or(0.0, Reduction::identity)), Int(terms)]);
            self.queue.rows(KernelFile::Loops, "reduce_rows", &count, args, [results, terms]);
            format!(
                "template <int LANES, int STORES> void reduce_rows({parameters}float start, int terms, int rows) {{
                const RowTeam<LANES> team;
                if (team.row >= rows) return;
                const int result = team.row;
                {at_result}float sums[STORES];
                for (float& sum : sums) sum = start;
                team.each(terms, [&](int term) {{\n{at_term}{body}{adding}}});
                for (float& sum : sums) sum = team.join(sum, [](float a, float b) {{ return {combine}(a, b); }});
                if (team.lane == 0) {{\n{storing}}} }}"
            )
        } else {
            args.push(Int(results));
            self.queue.columns(
                KernelFile::Loops,
                "reduce_columns",
                &count,
                args,
                [1, terms, results],
                one.stores.len(),
            );
            format!(
                "template <int STRIP, int STORES> void reduce_columns(ColumnSplit cut, {parameters}int width) {{
                auto add = [&](int, int term, int result, float* sums) {{\n{at_result}{at_term}{body}{adding}}};
                down_columns<STRIP, STORES>(width, cut, add, [&](int, int result, float* sums) {{\n{at_result}{storing}}}); }}"
            )
        };
        self.queue.define_last(definition);
    }

    pub fn matmul(&mut self, product: &MatMul, operands: [DeviceSlice; 3]) {
        let shapes = product.shapes(self.sizes);
        let [a, b, c] = [0, 1, 2].map(|which| {
            let (own, [rows, columns]) = (product.matrices[which], shapes[which]);
            let (span, strides) =
                (operands[which].skip(own.offset), [own.stride, own.batch_strides[0], own.batch_strides[1]]);
            match own.is_transposed {
                true => DeviceMatrix::within(span, [columns, rows], strides).transpose(),
                false => DeviceMatrix::within(span, [rows, columns], strides),
            }
        });
        self.queue.gemm(Gemm::of_heads(product.batch.map(|extent| extent.at(self.sizes)), a, b, c));
    }
}
