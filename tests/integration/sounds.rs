//! Sounds of any format, rate, width and number of channels become the same sample.

use crate::support::{Project, samples_named};

fn trained() -> Project {
    let project = Project::new();
    project.with_sample("tone.wav", "sounds/a/1.wav");
    project.with_sample("tone-slow.wav", "sounds/b/2.wav");
    project.write(
        "a.exp",
        "dataset d { train = audio(\"sounds\", 0.1, rate = 8000), val = none, normalize = none }
        layer net(x) { outputs(logits = x -> flatten -> dense(classes), wave = x) }
        experiment e { data = d, model = net, epochs = 0 }",
    );
    project.exp("run a.exp").succeeded();
    project
}

#[test]
fn each_file_gives_the_tone_that_was_saved() {
    let project = trained();
    for sample in samples_named("tone") {
        project.with_sample(&sample, &sample);
        let answers = project.json(&format!("predict e {sample} --output wave"));
        let wave = answers[0]["value"].as_array().unwrap().iter().map(|value| value.as_f64().unwrap());
        let error = |(value, at): (f64, u32)| {
            let turn = std::f64::consts::TAU * f64::from(at) / 8000.0;
            (value - 0.5 * (440.0 * turn).sin() * (5.0 * turn).sin()).abs()
        };
        let worst = wave.zip(0..).map(error).reduce(f64::max).unwrap();
        let is_lossy = ["u8", "ulaw", "ogg", "mp3"].iter().any(|word| sample.contains(word));
        assert!(worst < if is_lossy { 0.04 } else { 0.002 }, "{sample}: {worst}");
    }
}

#[test]
fn a_prediction_for_a_sound_that_is_cut_says_so() {
    let project = trained();
    project.exp("run a.exp --set data.train=audio(\"sounds\",0.05)").exited(0, "2 of 2 sounds lose");
    project.exp("predict e sounds").exited(0, "a sound is cut to the model's 0.05 s");
}

#[test]
fn a_file_that_is_no_sound_is_named() {
    let project = trained();
    project.write("sounds/b/3.wav", "RIFF");
    project.refuses("3.wav");
}
