//! Tests on real data. `.ci/run` installs it and runs them with `--ignored`.

use std::path::Path;

use crate::support::{Project, ROOT, column, output};

#[test]
#[ignore = "needs Debian's dataset-fashion-mnist"]
fn lenet_learns_fashion_mnist() {
    assert!(Path::new("/usr/share/datasets/fashion-mnist").is_dir(), "install dataset-fashion-mnist");
    let project = Project::new();
    let run = output(project.command("run --format json").arg(Path::new(ROOT).join("specs/first_run.exp")));
    let rows = run.exited(0, "54000 train + 6000 val + 10000 test").json();
    assert_eq!(column(&rows, "/status"), ["done"; 8]);
    let best = column(&rows, "/best").iter().position(|best| best == true).unwrap();
    // PyTorch reaches 0.89 to 0.90 with this grid.
    assert!(rows[best]["metrics"]["test_accuracy"].as_f64().unwrap() >= 0.88, "{rows}");
}
