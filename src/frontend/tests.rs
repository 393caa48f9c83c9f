//! What specs mean. What is refused, and in which words, is tested in `tests/diagnostics`.

use serde_json::json;

use super::testing::{TestWorld, trial};
use crate::diagnostic::{Code, Severity};
use crate::ir::model::Graph;
use crate::random::Key;
use crate::spec::{Trial, describe_axes};

const DATA: &str = "dataset d { train = noise([6], 3, 100) }\n";

fn trials(text: &str, overrides: &[&str]) -> Vec<Trial<Graph>> {
    TestWorld(&[("test.exp", &format!("{DATA}{text}"))]).trials(overrides)
}

fn axes(trials: &[Trial<Graph>]) -> Vec<String> {
    trials.iter().map(|trial| describe_axes(&trial.axes)).collect()
}

fn value(expression: &str) -> serde_json::Value {
    let text = format!("experiment e {{ data = d, model = dense(3), grid {{ (_x, seed) = [({expression}, 0)] }} }}");
    trials(&text, &[])[0].axes["_x"].clone()
}

fn weights(layers: &str) -> Vec<String> {
    trial(layers, &[4], "")
        .network
        .parameters
        .iter()
        .map(|parameter| format!("{} {:?}", parameter.name, parameter.dims))
        .collect()
}

#[test]
fn expressions_mean_what_they_do_in_python() {
    let cases = [
        ("1 + 2 * 3 - 4", json!(3)),
        ("7 / 2", json!(3.5)),
        ("4 / 2", json!(2.0)),
        ("-7 // 2", json!(-4)),
        ("-7 % 3", json!(2)),
        ("7 % -3", json!(-2)),
        ("7.5 // 2", json!(3.0)),
        ("-7.5 % 2", json!(0.5)),
        ("-2 ** 2", json!(-4)),
        ("2 ** 3 ** 2", json!(512)),
        ("2 ** -1", json!(0.5)),
        ("50_000 + 1e-3 + .5", json!(50_000.501)),
        ("not 1 < 2 or 2 == 2.0 and 3 != 3", json!(false)),
        ("true or 1 / 0 > 0", json!(true)),
        ("if 2 >= 3 then \"a\" else if 2 <= 3 then \"b\" + \"\\\"\" else none", json!("b\"")),
        ("[1, 2, 3][-1] + (4, 5)[0]", json!(7)),
        ("len([0] * 3 + range(2, 9, 3))", json!(6)),
        ("range(5, 0, -2) == [5, 3, 1] and range(0) == []", json!(true)),
        ("linspace(0, 1, 5)[3]", json!(0.75)),
        ("geomspace(1e-4, 1e-1, 4)[1]", json!(0.001)),
        ("min(3, 1.5, 2) + max([1, 4])", json!(5.5)),
        ("round(2.5) + round(3.5) * 10", json!(42)),
        ("round(2.675, 2)", json!(2.67)),
        ("sqrt(16)", json!(4.0)),
        ("env(\"WIDTH\", 1) + env(\"UNSET\", 1)", json!(13)),
        ("env(\"WIDTH\", \"\")", json!("12")),
        ("1KiB > 1KB and 2min == 120s", json!(true)),
        ("relu == relu() and relu != tanh and dense(1) != dense(2) and relu != none", json!(true)),
        ("same != 0 and [1] != 1", json!(true)),
        ("sgd(0.5).lr + adam.betas[0] + d.train.count", json!(101.4)),
        ("cpu( threads=1 , # one\n )", json!("cpu(threads = 1)")),
    ];
    for (expression, expected) in cases {
        assert_eq!(value(expression), expected, "{expression}");
    }
}

#[test]
fn a_line_goes_on_where_the_language_says() {
    let plain = trial("dense(2 * 2) -> (identity + tanh) -> (if true then relu else gelu)", &[4], "");
    let broken =
        "dense(2\n* 2,\n) ->\n\n# why\nidentity\nidentity\n+ tanh\nidentity\n-> (if true\nthen relu\nelse gelu)";
    assert_eq!(trial(broken, &[4], "").network, plain.network);
    let text = "\u{feff}experiment e {\r\n data = d\r model = dense(3),\r\n}";
    assert_eq!(TestWorld(&[("test.exp", &format!("{text}\n{DATA}"))]).trials(&[]).len(), 1);
}

#[test]
fn layers_are_numbered_like_a_sequential() {
    assert_eq!(
        weights("dense(3) -> relu -> dense(2, bias = false)"),
        ["0.weight [3, 4]", "0.bias [3]", "2.weight [2, 3]"]
    );
    let named = "relu -> dense(3, bias = false) as backbone\ndense(2, bias = false) as head\ndense(1, bias = false)";
    assert_eq!(weights(named), ["backbone.1.weight [3, 4]", "head.weight [2, 3]", "2.weight [1, 2]"]);
    assert_eq!(weights("for w in [2, 3] { dense(w, bias = false) as x }"), ["x.weight [2, 4]", "x-2.weight [3, 2]"]);
}

#[test]
fn a_layer_that_a_grid_lists_with_classes_is_numbered_under_its_name() {
    let listed = trials("experiment e { data = d, model = last as head, grid { last = [dense(classes)] } }", &[]);
    assert_eq!(listed[0].network.parameters[0].name, "head.0.weight");
}

#[test]
fn each_use_of_a_layer_has_its_own_weights() {
    assert_eq!(weights("let l = dense(4, bias = false)\nl -> repeat(2, l) -> repeat(0, l)").len(), 3);
}

#[test]
fn shared_gives_one_set_of_weights_for_each_call_and_changes_no_path() {
    let layer = "dense(4, bias = false)";
    assert_eq!(
        weights(&format!("let s = shared({layer} -> relu)\ns -> s -> {layer} -> s")),
        ["0.weight [4, 4]", "4.weight [4, 4]"]
    );
    assert_eq!(weights(&format!("shared({layer}) -> repeat(3, shared({layer})) -> frozen({layer}) as head")).len(), 3);
    assert_eq!(weights(&format!("frozen(shared({layer})) on 1 as head")), ["head.weight [4, 4]"]);
    assert_eq!(
        weights(&format!("repeat(2, shared(for _ in [0] {{ repeat(2, shared({layer})) -> {layer} }}))")).len(),
        2
    );
    let with_classes = "let s = shared(dense(classes))\nexperiment e { data = d, model = dense(3) -> s -> s }";
    assert_eq!(trials(with_classes, &[])[0].network.trainable(), 7 * 3 + 4 * 3);
}

#[test]
fn channels_is_the_width_that_comes_into_the_line() {
    let layers = "dense(8, bias = false) -> dense(channels, bias = false)\nfor (n, _) in [(2, 0), (3, 0)] { dense(n * channels, bias = false) }";
    assert_eq!(weights(layers), ["0.weight [8, 4]", "1.weight [4, 8]", "2.weight [8, 4]", "3.weight [24, 8]"]);
}

#[test]
fn classes_follows_each_trials_data() {
    let text = "let width = 2 * classes\nlet head = dense(classes)\nmodel m { dense(width) -> head }
        experiment e { grid { data = [d, d(train = noise([6], 5, 100))], model = [m, relu -> dense(classes), head] } }";
    let counts: Vec<_> = trials(text, &[]).iter().map(|trial| trial.network.trainable()).collect();
    assert_eq!(counts, [7 * 6 + 7 * 3, 7 * 3, 7 * 3, 7 * 10 + 11 * 5, 7 * 5, 7 * 5]);
}

#[test]
fn names_are_lexical_and_a_call_skips_what_it_cannot_call() {
    let text =
        "experiment e { model = net(dropout), data = d, optimizer = sgd(lr = rate * batch), grid { dropout = [0.25] } }
        model net(dropout, width = 8 * dropout) { let width = width + 1\n dense(width) -> dropout(dropout) }
        let rate = base / 2\nlet base = 1";
    let trial = &trials(text, &[])[0];
    assert_eq!((trial.training.optimizer.lr, &*trial.network.layers[2].name), (32.0, "dropout"));
    assert_eq!(trial.network.layers[2].dims, [3]);
}

#[test]
fn imports_are_relative_and_may_be_renamed_or_wrapped() {
    let files = [
        (
            "a/main.exp",
            "use \"lib/blocks.exp\".{net as body, d}\nlet d = d(val = 0.5)\nexperiment e { data = d, model = body }",
        ),
        (
            "a/lib/blocks.exp",
            &format!("use \"~/width.exp\".width\n{DATA}model net {{ dense(width) -> dense(classes) }}"),
        ),
        ("/home/width.exp", "let width = 5"),
    ];
    let trial = &TestWorld(&files).trials(&[])[0];
    assert_eq!((trial.network.trainable(), trial.data.dataset.val.is_some()), (7 * 5 + 6 * 3, true));
}

const GRID: &str =
    "let width = 4\nmodel net(depth, act = relu) { repeat(depth, dense(width) -> act) -> dense(classes) }
    experiment e {
      data = d, model = net(depth), optimizer = sgd(lr)
      grid {
        (batch, lr) = [(8, 0.1), (16, 0.2)]
        depth = [1, 2]
        seed = range(depth)
        where batch * depth < 32
      }
    }\n";

#[test]
fn a_grid_is_the_product_of_its_axes_with_the_last_fastest() {
    let trials = trials(GRID, &[]);
    let expected = [
        "batch = 8, lr = 0.1, depth = 1, seed = 0",
        "batch = 8, lr = 0.1, depth = 2, seed = 0",
        "batch = 8, lr = 0.1, depth = 2, seed = 1",
        "batch = 16, lr = 0.2, depth = 1, seed = 0",
    ];
    assert_eq!(axes(&trials), expected);
    assert_eq!((trials[3].training.batch, trials[3].training.optimizer.lr, trials[2].training.seed), (16, 0.2, 1));
}

#[test]
fn set_replaces_an_axis_a_field_a_let_or_an_argument() {
    let set = |overrides: &[&str]| trials(GRID, &[&["depth=1", "batch=8"], overrides].concat());
    assert_eq!(
        axes(&set(&[])),
        ["batch = 8, lr = 0.1, depth = 1, seed = 0", "batch = 8, lr = 0.2, depth = 1, seed = 0"]
    );
    assert_eq!(axes(&set(&["lr=[1, 2, 3]"])).len(), 3);
    assert_eq!(set(&["epochs = 2 * batch"])[0].training.epochs(), 16);
    assert_eq!(set(&["width=2"])[0].network.trainable(), 7 * 2 + 3 * 3);
    assert_eq!(set(&["model.act=tanh"])[0].network.layers[2].name, "tanh");
    assert_eq!(set(&["optimizer.weight_decay=lr / 2"])[1].training.optimizer.weight_decay, 0.1);
    assert_eq!(set(&["schedule.warmup=2steps"])[0].training.factor(1), 0.5);
    assert_eq!(set(&["data.train.count=50"])[0].data.description.train, 50);
    assert_eq!(set(&["d.limit=7"])[0].data.dataset.limit, Some(7));
}

#[test]
fn an_axis_that_set_or_extends_left_unused_is_dropped_with_a_note() {
    let overridden = TestWorld(&[("test.exp", &format!("{DATA}{GRID}"))]).evaluate(&["batch=8", "optimizer.lr=0.5"]);
    let extended = format!("{DATA}{GRID}experiment f extends e {{ batch = 8, optimizer = sgd(0.5) }}");
    for outcome in [overridden, TestWorld(&[("test.exp", &extended)]).evaluate(&[])] {
        let found: Vec<_> = outcome.diagnostics.iter().map(|found| (found.severity, found.code)).collect();
        assert_eq!(found, [(Severity::Note, Code::UnusedAxis)]);
        let trials = &outcome.experiments.last().unwrap().trials;
        assert_eq!(trials.len(), 3);
        assert!(trials.iter().all(|trial| !trial.axes.contains_key("lr") && trial.training.optimizer.lr == 0.5));
    }
}

fn codes(text: &str, flags: &[&str]) -> Vec<(Severity, Code)> {
    let outcome = TestWorld(&[("test.exp", &format!("{DATA}{text}"))]).evaluate(flags);
    outcome.diagnostics.iter().map(|found| (found.severity, found.code)).collect()
}

#[test]
fn a_flag_excuses_only_what_it_made_unused_and_must_change_something_itself() {
    let text = |rest: &str| format!("experiment e {{ data = d, model = dense(3), {rest} }}");
    assert_eq!(codes(&text("grid { lr = [1, 2] }"), &["epochs=1"]), [(Severity::Error, Code::UnusedAxis)]);
    assert_eq!(codes(&text("let rate = 1"), &["rate=2"]), [(Severity::Error, Code::Override)]);
    assert_eq!(codes(&format!("let rate = 1\n{}", text("")), &["rate=2"]), [(Severity::Error, Code::Override)]);
    assert_eq!(codes(&text(""), &["--where batch > 64"]), [(Severity::Error, Code::NoMatch)]);
}

#[test]
fn setting_a_let_of_the_file_is_like_editing_it() {
    let text = "let batch = 16
        experiment a { data = d, model = dense(3), batch = batch }
        experiment b { data = d, model = dense(3), optimizer = sgd(1 / batch) }";
    let outcome = TestWorld(&[("test.exp", &format!("{DATA}{text}"))]).evaluate(&["batch=32"]);
    let [a, b] = [0, 1].map(|index| &outcome.experiments[index].trials[0].training);
    assert_eq!((a.batch, b.batch, b.optimizer.lr), (32, 64, 1.0 / 32.0));
}

#[test]
fn an_axis_shows_the_arguments_that_a_flag_replaced() {
    let text = "experiment e { data = d, model = dense(3), grid { optimizer = [sgd(0.1), adam] } }";
    assert_eq!(
        axes(&trials(text, &["optimizer.lr=0.5"])),
        ["optimizer = sgd(0.1) with lr = 0.5", "optimizer = adam with lr = 0.5"]
    );
}

#[test]
fn an_argument_is_replaced_whatever_gives_its_field_a_value() {
    let text = "experiment e { data = d, model = dense(3), optimizer = sgd(0.1), vary { other { optimizer = rmsprop(0.2) } } }";
    let rates = |text: &str, flags: &[&str]| {
        trials(text, flags).iter().map(|trial| trial.training.optimizer.lr).collect::<Vec<_>>()
    };
    assert_eq!(rates(text, &["optimizer.lr=0.5", "optimizer=adam"]), [0.5, 0.5]);
    assert_eq!(rates(text, &["--grid optimizer.lr=[1, 2]"]), [1.0, 1.0, 2.0, 2.0]);
    assert_eq!(
        rates("experiment e { data = d, model = dense(3) }", &["optimizer.lr=0.5", "--grid optimizer=[adam, sgd]"]),
        [0.5, 0.5]
    );
}

#[test]
fn an_inherited_axis_follows_the_axes_that_it_reads() {
    let text = "let _w = 4\nexperiment e { data = d, model = dense(3), optimizer = sgd(lr), batch = 10, grid { lr = [1 / batch] } }\n";
    let replaced = format!("{text}experiment f extends e {{ seed = _w, grid {{ _w = [2, 5], lr = [1 / _w] }} }}");
    assert_eq!(axes(&trials(&replaced, &[])), ["_w = 2, lr = 0.5", "_w = 5, lr = 0.2"]);
    assert_eq!(axes(&trials(text, &["--grid batch=[2, 5]"])), ["batch = 2, lr = 0.5", "batch = 5, lr = 0.2"]);
}

#[test]
fn grid_sweeps_a_field_an_argument_or_a_let_and_where_narrows() {
    let set = |flags: &[&str]| trials(GRID, &[&["depth=1", "batch=8", "lr=0.1"], flags].concat());
    let swept = set(&[
        "--grid epochs=[1, 2]",
        "--grid optimizer.momentum=[0, 0.9]",
        "--where optimizer.momentum > 0 or epochs == 1",
    ]);
    let suffixes: Vec<_> =
        axes(&swept).iter().map(|axes| axes.split_once("seed = 0, ").unwrap().1.to_string()).collect();
    assert_eq!(
        suffixes,
        [
            "epochs = 1, optimizer.momentum = 0",
            "epochs = 1, optimizer.momentum = 0.9",
            "epochs = 2, optimizer.momentum = 0.9"
        ]
    );
    assert_eq!(swept.iter().map(|trial| trial.training.optimizer.rule.moments()).collect::<Vec<_>>(), [0, 1, 1]);

    let text = "let width = 4\nmodel net { dense(width) -> relu -> dense(3) }\nexperiment e { data = d, grid { model = [net] } }";
    let sizes = |trial: &Trial<Graph>| (trial.network.trainable(), trial.data.dataset.limit);
    let swept = trials(text, &["--grid width=[1, 2]", "--grid d.limit=[9, 8]"]);
    assert_eq!(
        swept.iter().map(sizes).collect::<Vec<_>>(),
        [(13, Some(9)), (13, Some(8)), (23, Some(9)), (23, Some(8))]
    );
}

#[test]
fn steps_and_epochs_replace_each_other() {
    let updates = |fields: &str, flags: &[&str]| {
        trials(&format!("experiment e {{ data = d, model = dense(3), {fields} }}"), flags)[0].training.updates
    };
    assert_eq!(
        [updates("epochs = 3", &["steps=5"]), updates("steps = 5steps", &[]), updates("steps = 5", &["epochs=3"])],
        [5, 5, 6]
    );
}

#[test]
fn groups_select_by_name_or_kind_and_later_ones_win() {
    let model = "dense(4) -> for _ in range(2) { layer_norm as norm } as backbone\nrelu -> dense(4) as head\ndense(4)";
    let groups = "optimizer = sgd(1, weight_decay = 9), groups = [
        params(backbone, \"2\", lr_scale = 2), params(norm, \"head.1.bias\", lr_scale = 3), params(norms, biases, weight_decay = 0)]";
    let trial = trial(model, &[4], groups);
    let show = |tuning: Option<crate::spec::Tuning>| {
        tuning.map(|tuning| format!("{} {}", tuning.optimizer.lr, tuning.optimizer.weight_decay)).unwrap()
    };
    let tunings: Vec<_> = trial.network.tunings(&trial.training).into_iter().map(show).collect();
    assert_eq!(tunings, ["2 9", "2 0", "3 0", "3 0", "3 0", "3 0", "1 9", "3 0", "2 9", "2 0"]);
}

#[test]
fn vary_adds_a_last_axis_that_replaces_fields_and_lets() {
    let text = "let width = 4\nmodel net { dense(width) -> relu -> dense(3) }
        experiment e {
          data = d, let rate = 0.1, optimizer = sgd(rate)
          grid { model = [net], seed = [0, 1], where variant != \"long\" or seed == 0 }
          vary { narrow { width = 1 }, long { epochs = 20, rate = 0.5 } }
        }";
    let show = |trial: &Trial<Graph>| {
        let training = &trial.training;
        format!(
            "{} {} {} {} {}",
            training.seed,
            trial.axes["variant"],
            trial.network.trainable(),
            training.epochs(),
            training.optimizer.lr
        )
    };
    let expected = [
        r#"0 "base" 43 10 0.1"#,
        r#"0 "narrow" 13 10 0.1"#,
        r#"0 "long" 43 20 0.5"#,
        r#"1 "base" 43 10 0.1"#,
        r#"1 "narrow" 13 10 0.1"#,
    ];
    assert_eq!(trials(text, &[]).iter().map(show).collect::<Vec<_>>(), expected);
}

#[test]
fn a_search_is_checked_at_its_ends_and_at_draws_that_where_lets_through() {
    let spec = |grid: &str| {
        format!("experiment e {{ data = d, model = dense(classes), search = random(5), grid {{ {grid} }} }}")
    };
    let batches = |grid: &str| trials(&spec(grid), &[]).iter().map(|trial| trial.training.batch).collect::<Vec<_>>();
    assert_eq!(batches("batch = int_uniform(8, 64)")[..2], [8, 64]);
    let mut narrowed = batches("batch = int_uniform(8, 64), where batch % 16 == 0 and batch < 64");
    narrowed.sort_unstable();
    assert_eq!(narrowed, [16, 32, 48]);
    assert_eq!(
        batches(
            "batch = int_uniform(1, 99), clip = uniform(1, 2), ema = log_uniform(0.1, 0.9), seed = int_uniform(0, 9)"
        )
        .len(),
        20
    );
}

#[test]
fn trials_are_exclusive_where_the_place_varies() {
    let exclusive =
        |fields: &str| trials(&format!("experiment e {{ data = d, model = dense(3), {fields} }}"), &[])[0].exclusive;
    assert!(exclusive("grid { place = [cpu, reference] }") && exclusive("exclusive = true"));
    assert!(
        trials(
            "experiment e { data = d, model = dense(3), grid { place = [cpu, reference] } }",
            &["--where place == cpu"]
        )[0]
        .exclusive
    );
    assert!(!exclusive("place = cpu") && !exclusive("exclusive = false, grid { place = [cpu, reference] }"));
}

#[test]
fn a_damaged_spec_never_panics() {
    let valid = format!("{DATA}{GRID}{}", include_str!("../../specs/bench.exp"));
    let mut fragments: Vec<&str> = valid.split_inclusive([' ', '(', ')', '[', ']', ',', '\n', '=']).collect();
    let own = fragments.len();
    fragments.extend([
        "-",
        "0",
        "1e308",
        "2147483648",
        "\"é\"",
        "é",
        "none",
        "->",
        "as x",
        ".x",
        "[]",
        "**",
        "classes",
        "channels",
        "+",
    ]);
    let mut refused = 0;
    for case in 0..1500 {
        let key = Key::new(case, "damage");
        let mut text = fragments[..own].to_vec();
        let from = if key.below(0, 2) == 0 { own } else { 0 };
        text[key.below(1, own)] = fragments[from + key.below(2, fragments.len() - from)];
        let outcome = TestWorld(&[("test.exp", &text.concat())]).evaluate(&[]);
        assert!(outcome.diagnostics.iter().all(|found| found.render(false).contains("test.exp")), "{}", text.concat());
        refused += usize::from(outcome.diagnostics.iter().any(|found| found.is_error()));
    }
    assert!((750..1500).contains(&refused), "{refused} were refused");
}
