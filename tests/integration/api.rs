//! The Rust library, beside the command line.

use std::ops::ControlFlow::{Break, Continue};

use exp::Spec;

use crate::support::{Project, SMALL};

fn spec(project: &Project) -> Spec {
    Spec::source(project.path("unwritten.exp"), SMALL).store(project.path(".exp")).set("place", "cpu")
}

#[test]
fn an_error_has_its_code_and_its_place() {
    let error = Spec::source("text.exp", SMALL.replace("tanh", "tanj")).check().unwrap_err();
    let found = &error.diagnostics[0];
    assert_eq!((&*found.code, found.file.as_deref(), found.line), ("exp::name::unknown", Some("text.exp"), Some(2)));
    assert!(error.to_string().contains("did you mean `tanh`?"));
    assert!(Spec::file("no such.exp").run(|_| Continue(())).unwrap_err().to_string().contains("no such.exp"));
}

#[test]
fn a_run_can_be_stopped_from_its_callback_and_is_carried_on_by_the_command_line() {
    let (project, elsewhere) = (Project::with(SMALL), Project::with(SMALL));
    let spec = spec(&project).set("epochs", 4).set("lr", 0.1);
    assert_eq!((spec.check().unwrap().trials, spec.plan().unwrap().epochs_planned), (1, 4));
    let mut epochs = Vec::new();
    let stopped = spec.run(|event| {
        epochs.extend(event.epoch.filter(|_| event.event == "epoch"));
        if epochs.len() == 2 { Break(()) } else { Continue(()) }
    });
    assert_eq!((&*stopped.unwrap()[0].status, epochs), ("interrupted", vec![1, 2]));

    let flags = "run a.exp --set epochs=4 --set lr=0.1";
    project.exp(flags).exited(0, "from");
    let (trials, alone) = (spec.run(|_| Continue(())).unwrap(), elsewhere.json(flags));
    assert!(trials[0].cached && trials[0].weights_hash.as_deref() == alone[0]["weights_hash"].as_str());
    assert_eq!(trials[0].metrics["val_loss"], alone[0]["metrics"]["val_loss"]);
    assert!(spec.plan().unwrap().nodes.iter().all(|job| job.cached || job.kind == "data"));
}
