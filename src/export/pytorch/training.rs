//! Writes the functions of an exported trial: those that load it, and its optimizers, schedule and loop.

use indexmap::{IndexMap, IndexSet};

use super::module::TorchModule;
use super::statements::Statements;
use super::syntax::{boolean, indented, list, number, single, tuple};
use crate::ir::model::{Graph, UpdateRule};
use crate::spec::{CYCLE_END, CYCLE_START, Curve, Optimizer, Period, Rule, Training, Trial};

const LOAD: &str = "def load():
    model = Model()
    model.load_state_dict(load_file(Path(__file__).with_suffix(\".safetensors\")))
    return model.eval()
";

/// Returns the parameters and the body of a function that gives the new weight and states.
fn rule_function(rule: &UpdateRule) -> String {
    let results = Vec::from_iter(rule.graph.outputs.iter().map(|output| output.node));
    let mut body = Statements::new(&rule.graph, 0..rule.graph.nodes.len(), &results, []);
    body.write(&mut TorchModule::new(&rule.graph));
    let values = Vec::from_iter(results.iter().map(|&node| body.tensor(node)));
    let states = String::from_iter((0..rule.states.len()).map(|index| format!(", state{index}")));
    let lines = [body.lines("weight"), vec![format!("return {}", tuple(&values))]].concat();
    format!("(weight, gradient, lr, step{states}):\n{}", indented(&lines))
}

/// Returns the class of a built-in optimizer, and the entries of its group besides the parameters.
fn built_in(Optimizer { weight_decay, rule, .. }: Optimizer) -> (&'static str, String) {
    let (class, options) = match rule {
        Rule::Sgd { momentum, nesterov } => {
            ("torch.optim.SGD", vec![("momentum", number(momentum)), ("nesterov", boolean(nesterov).into())])
        }
        Rule::Adam { betas, eps, decoupled } => {
            let class = if decoupled { "torch.optim.AdamW" } else { "torch.optim.Adam" };
            (class, vec![("betas", tuple(&betas.map(number))), ("eps", number(eps))])
        }
        Rule::RmsProp { alpha, eps, momentum } => (
            "torch.optim.RMSprop",
            vec![("alpha", number(alpha)), ("eps", number(eps)), ("momentum", number(momentum))],
        ),
        Rule::Adagrad { lr_decay, eps } => {
            ("torch.optim.Adagrad", vec![("lr_decay", number(lr_decay)), ("eps", number(eps))])
        }
        Rule::Code(_) => unreachable!("the graph has its code"),
    };
    let all = options.into_iter().chain([("weight_decay", number(weight_decay))]);
    (class, all.map(|(name, value)| format!("\"{name}\": {value},\n")).collect())
}

fn optimizers(graph: &Graph, training: &Training, module: &TorchModule) -> String {
    let (tunings, mut rules) = (graph.tunings(training), IndexSet::new());
    let mut classes = IndexMap::<_, IndexMap<_, Vec<_>>>::new();
    for (&index, place) in &module.places {
        let Some(tuning) = tunings[index] else { continue };
        let (class, options) = match graph.code.update(index) {
            None => built_in(tuning.optimizer),
            Some(rule) => {
                let state = |(dims, first): &(Vec<usize>, f32)| {
                    let dims = if *dims == graph.parameters[index].dims { "None".into() } else { list(dims) };
                    tuple(&[dims, single(*first)])
                };
                let number = rules.insert_full(rule_function(rule)).0;
                ("ByRule", format!("\"rule\": rule{number},\n\"states\": {},\n", list(rule.states.iter().map(state))))
            }
        };
        let delay = if tuning.delay > 0 { format!("\"frozen_until\": {},\n", tuning.delay) } else { String::new() };
        let options = format!("\"lr\": {},\n{options}{delay}", number(tuning.optimizer.lr));
        classes.entry(class).or_default().entry(options).or_default().push(place.replacen("self", "model", 1) + ",");
    }
    let is_one_group = classes.values().map(IndexMap::len).sum::<usize>() == 1;
    let group = |(options, places): (&String, &Vec<String>)| {
        let all = "[weight for weight in model.parameters() if weight.requires_grad]";
        let params = if is_one_group { all.into() } else { format!("[\n{}]", indented(places)) };
        format!("{{\n{}}},", indented(&[format!("\"params\": {params},"), options.clone()]))
    };
    let each = classes
        .iter()
        .map(|(class, groups)| format!("{class}([\n{}]),", indented(&Vec::from_iter(groups.iter().map(group)))));
    let all = format!("return [\n{}]", indented(&Vec::from_iter(each)));
    let rules = rules.iter().enumerate().map(|(number, rule)| format!("def rule{number}{rule}\n\n"));
    format!("{}def make_optimizers(model):\n{}", String::from_iter(rules), indented(&[all]))
}

fn schedule(training: &Training) -> String {
    let (per_epoch, mut lines) = (training.updates_per_epoch(), Vec::new());
    let warmup = training.schedule.warmup.updates(per_epoch);
    if training.schedule.depends_on_length() {
        lines.push(format!("since, span = max(step - {warmup}, 0), max(steps - {warmup}, 1)"));
    }
    let curve = match &training.schedule.curve {
        Curve::Constant | Curve::Plateau { .. } => "1.0".into(),
        Curve::Cosine { end } => format!("ease(1.0, {end:?}, since / span)"),
        Curve::Linear { end } => format!("1 + ({end:?} - 1) * since / span"),
        Curve::Polynomial { power, end } => {
            format!("{end:?} + (1 - {end:?}) * max(1 - since / span, 0) ** {power:?}")
        }
        Curve::OneCycle { peak } => {
            lines.push(format!("top = {peak:?} * span - 1"));
            let down = format!("ease(1.0, {CYCLE_END:?}, (since - top) / max(span - 1 - top, 1e-9))");
            format!("ease({CYCLE_START:?}, 1.0, since / top) if since < top else {down}")
        }
        Curve::Piecewise(points) => {
            let point = |&(at, factor): &(Period, f64)| format!("({}, {factor:?})", at.updates(per_epoch));
            format!("interpolate_points(step, {})", list(points.iter().map(point)))
        }
        Curve::Step { every, gamma } => format!("{gamma:?} ** (step // {})", per_epoch * every),
        Curve::Milestones { epochs, gamma } => {
            format!("{gamma:?} ** sum(epoch <= step // {per_epoch} for epoch in {})", list(epochs))
        }
    };
    lines.push(if warmup > 0 {
        format!("return min(step / {warmup}, 1) * ({curve})")
    } else {
        format!("return {curve}")
    });
    format!("def lr_factor(step, steps):\n{}", indented(&lines))
}

fn the_loop(training: &Training, drops_last: bool) -> String {
    let Training { batch, updates, shuffle, .. } = *training;
    let clip = training.clip.map(|most| format!("nn.utils.clip_grad_norm_(model.parameters(), {most:?})"));
    let thaws = training.groups.iter().any(|group| group.frozen_until.is_some()).then(|| {
        "for group in [group for optimizer in optimizers for group in optimizer.param_groups]:
    for weight in group[\"params\"] if step < group.get(\"frozen_until\", 0) else []:
        weight.grad = None"
            .into()
    });
    let before_the_update = indented(&[indented(&[indented(&Vec::from_iter(thaws.into_iter().chain(clip)))])]);
    let (shuffle, drop_last) = (boolean(shuffle), boolean(drops_last));
    format!(
        "def train(model, dataset, steps={updates}):
    loader = torch.utils.data.DataLoader(dataset, min({batch}, len(dataset)), shuffle={shuffle}, drop_last={drop_last})
    optimizers = make_optimizers(model)
    schedulers = [torch.optim.lr_scheduler.LambdaLR(one, lambda step: lr_factor(step, steps)) for one in optimizers]
    device, step = next(model.parameters()).device, 0
    model.train()
    while step < steps:
        for items in loader:
            model.zero_grad()
            loss = model.loss(*(to_device(item, device) for item in items))
            loss.backward()
{before_the_update}            for optimizer, scheduler in zip(optimizers, schedulers):
                optimizer.step()
                scheduler.step()
            step += 1
            if step == steps:
                break
        print(f\"step {{step}}: loss {{loss.item():.4f}}\")
    return model.eval()
"
    )
}

pub fn functions(Trial { network: graph, training, data, .. }: &Trial<Graph>, module: &TorchModule) -> String {
    let drops_last = training.samples < data.description.train;
    [LOAD.into(), optimizers(graph, training, module), schedule(training), the_loop(training, drops_last)].join("\n\n")
}
