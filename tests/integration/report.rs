//! What `exp report` writes. `tests/peer/browser.py` opens it.

use std::fs;

use crate::images::png;
use crate::results::ABLATION;
use crate::support::{Project, SMALL, files};

/// The page, and the names of its plots.
fn report(project: &Project) -> (String, Vec<String>) {
    project.exp("report --plots plots").succeeded();
    let name = |path: &std::path::PathBuf| path.file_stem().unwrap().to_str().unwrap().to_string();
    let plots = files(project.path("plots"), "svg").iter().map(name).collect();
    (fs::read_to_string(project.path("report.html")).unwrap(), plots)
}

#[test]
fn a_grid_gets_its_curves_effects_mistakes_and_diagrams() {
    let project = Project::with(ABLATION);
    project.exp("report").exited(1, "there are no results to report");
    project.exp("run a.exp").succeeded();
    let (page, plots) = report(&project);
    for name in ["curve-val_accuracy", "time", "effect-lr", "effect-variant", "confusion", "model", "plan"] {
        assert!(plots.contains(&format!("study-{name}")), "no {name} in {plots:?}");
    }
    assert_eq!(plots.iter().filter(|name| name.starts_with("study-map")).count(), 1);
    assert!(!plots.iter().any(|name| name.contains("batch") || name.contains("efficiency")), "{plots:?}");
    assert!(page.contains("kinked { model = net(act = relu) }") && page.contains("data:image/png;base64,"));
    assert_eq!(report(&project).0, page);
}

#[test]
fn places_are_compared_where_they_vary() {
    let places = "place = [data_parallel(cpu(threads = 1), 1), data_parallel(cpu(threads = 1), 2)]";
    let project = Project::with(&SMALL.replace("lr = [0.01, 0.1]", places).replace("sgd(lr)", "sgd"));
    project.exp("run a.exp").succeeded();
    let (_, plots) = report(&project);
    for name in ["speed-up", "efficiency", "breakdown"] {
        assert!(plots.contains(&format!("small-{name}")), "no {name} in {plots:?}");
    }
}

#[test]
fn it_says_what_it_leaves_out_once_the_spec_and_the_data_are_gone() {
    let project = Project::new();
    (0..12).for_each(|index| project.write(&format!("pets/{}/{index}.png", index % 2), png(index, [6, 6])));
    project.on("train = images(\"pets\"), val = 0.25").exp("run a.exp").succeeded();
    fs::remove_dir_all(project.path("pets")).unwrap();
    fs::remove_file(project.path("a.exp")).unwrap();
    let (page, plots) = report(&project);
    assert!(page.contains("The plan is left out") && page.contains("The mistakes of `e` are left out"));
    assert!(plots.contains(&"e-model".into()) && !plots.contains(&"e-confusion".into()), "{plots:?}");
}

#[test]
fn trials_that_diverge_or_never_train_spoil_no_plot() {
    for axes in ["lr = [1e30, 1e31]", "lr = [0.1, 1e30]", "lr = [0.1], epochs = [0, 1]"] {
        let spec = SMALL.replace("  epochs = 2\n", "").replace("tanh", "relu").replace("lr = [0.01, 0.1]", axes);
        let project = Project::with(&spec);
        project.exp("run a.exp").succeeded();
        let (page, _) = report(&project);
        let drawn = page.split_once("<script>").unwrap().0;
        assert!(!drawn.contains("\"NaN") && !drawn.contains("\"inf"), "{axes}");
    }
}

#[test]
fn the_name_of_a_class_stays_text_in_every_format() {
    let project = Project::new();
    for index in 0..16 {
        project.write(&format!("pets/{}/{index}.png", ["<script>", "=1+1"][index as usize % 2]), png(index, [6, 6]));
    }
    project.on("train = images(\"pets\"), val = 0.5").exp("run a.exp").succeeded();
    let (page, _) = report(&project);
    let plot = fs::read_to_string(project.path("plots/e-confusion.svg")).unwrap();
    assert!(page.matches("<script").count() == 1 && !plot.contains("<script"));
    assert!([page, plot].iter().all(|text| text.contains(">&#60;script&#62;<") && text.contains(">=1+1<")));

    let predict = |format: &str| project.exp(&format!("predict e pets --top 2 --format {format}")).succeeded().stdout;
    let (latex, csv) = (predict("latex"), predict("csv"));
    assert!(latex.contains(r" \textless{}script\textgreater{} ") && !latex.contains('<'), "{latex}");
    assert!(csv.contains(",'=1+1,") && !csv.contains(",="), "{csv}");
    assert!(predict("markdown").contains(r" \<script\> "));
}
