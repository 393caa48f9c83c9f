//! What `exp plan --machine` says of more nodes. `benchmarks/nodes.py link` holds it against a real link.

use serde_json::Value;

use crate::support::{Project, SMALL, column};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_slow_link_sets_the_time_and_the_nodes_that_match_a_gpu() {
    let project = Project::with(SMALL);
    project.write("m.yaml", "cpu: { cores: 1 }\nlink: { latency: 1ns, bandwidth: 1kbit/s }");
    let plan = project.json("plan a.exp --machine m.yaml --match slow=1 --match A100=1e12");
    let [prediction] = &plan["predictions"].as_array().unwrap()[..] else { panic!("{plan}") };
    assert_eq!(column(&prediction["points"], "/nodes"), Vec::from_iter((0..=10).map(|power| 1 << power)));
    // Each of n nodes sends 2 (n − 1) / n of the 574 weights, at 125 bytes a second.
    for point in &prediction["points"].as_array().unwrap()[1..] {
        let (nodes, growing) = (number(&point["nodes"]), &point["growing"]);
        let expected = 2.0 * (nodes - 1.0) / nodes * 574.0 * 4.0 / 125.0;
        assert!((number(&growing["step_ms"]) / 1e3 / expected - 1.0).abs() < 0.01, "{point}");
        assert!((number(&growing["samples_per_s"]) * expected / 16.0 / nodes - 1.0).abs() < 0.01);
        assert_eq!(point["fixed"].is_null(), nodes > 16.0);
    }
    assert_eq!(column(&prediction["matches"], "/growing"), [1.into(), Value::Null]);
    assert!(
        project
            .exp("plan a.exp --machine m.yaml")
            .stdout
            .contains("a prediction, from the link and from steps measured on")
    );
    assert!(project.json("plan a.exp")["predictions"].is_null());
    project.write("m.yaml", "cpu: { cores: 1000 }\nlink: { latency: 1ns, bandwidth: 1kbit/s }");
    let large = project.json("plan a.exp --machine m.yaml");
    assert!(
        large["predictions"][0]["measured_on"].as_str().unwrap().ends_with("shared out among 1000 cores"),
        "{large}"
    );
}

#[test]
fn each_task_is_predicted_without_its_data() {
    let project = Project::with(
        "dataset photos { train = images(\"absent\"), shape = [3, 20, 20], classes = 5, count = 1000, transform = resize(8) }
         dataset table { train = csv(\"absent.csv\", label = \"y\"), shape = [7], task = regress, count = 1000 }
         dataset plays { train = text(\"absent.txt\", context = 8), classes = 30, count = 1000 }
         dataset copies { train = noise([6], classes = 2, count = 100), task = reconstruct }
         experiment a { data = photos, model = flatten -> dense(classes), augment = crop(1) -> mixup }
         experiment b { data = table, model = dense(1), place = parameter_server(cpu, 2) }
         experiment c { data = plays, model = embedding(4) -> dense(classes), accumulate = 2 }
         experiment d { data = copies, model = dense(3) -> tanh -> dense(6), place = model_parallel(cpu, 2, micro_batches = 2) }",
    );
    assert_eq!(column(&project.json("plan a.exp --machine genoa")["predictions"], "/label"), ["a", "b", "c", "d"]);
}
