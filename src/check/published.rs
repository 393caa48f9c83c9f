//! Checks that the files of each published model fit its configuration, and that the data has its tokens.

use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::ir::model::{Graph, PublishedPart};
use crate::spec::{DataSource, Trial, legend};

/// The most mismatched tensors that a diagnostic lists.
const SHOWN: usize = 8;

pub fn check_files(graph: &Graph) -> impl Iterator<Item = Diagnostic> {
    graph.published.iter().filter_map(|part| {
        if part.model.files.is_none() && part.model.commit.is_none() {
            let message = format!("{} lacks its weights, so only its config.json is checked", part.model.name);
            return Some(
                Diagnostic::warning(Code::Start, message).at(&part.span).help("`save_pretrained` writes them"),
            );
        }
        let mismatches = Some(graph.published_mismatches(part)).filter(|all| !all.is_empty())?;
        let message = format!("the weights of {} are not those that its config.json describes", part.model.name);
        Some(Diagnostic::error(Code::Start, message).at(&part.span).some_notes(&mismatches, SHOWN))
    })
}

pub fn check_inputs(trial: &Trial<Graph>) -> impl Iterator<Item = Diagnostic> {
    trial.network.published.iter().filter_map(|PublishedPart { model, span, .. }| {
        let (name, dataset) = (&model.name, &trial.data.dataset);
        if let Some([mean, std]) = model.image_normalizer() {
            let message =
                format!("{name} does not say how its input is normalised, so the usual ({mean:?}, {std:?}) is taken");
            let note = Diagnostic::new(Severity::Note, Code::Start, message).at(span);
            let is_a_guess = model.normalizer.is_none() && !dataset.sets_normalize;
            return is_a_guess.then(|| note.help("the dataset's `normalize` says otherwise"));
        }
        let has_ids = matches!(*dataset.train, DataSource::Tokens { .. }) || dataset.train.is_synthetic();
        let theirs = model.tokenizer.map(|digest| serde_json::json!(digest));
        let differs = theirs.zip(trial.data.description.legend.get(legend::TOKENIZER)).is_some_and(|(a, b)| a != *b);
        let (message, place) = match dataset.train.tokenizer() {
            None if !has_ids => (format!("{name} knows only the ids of its own tokenizer"), &dataset.train.span),
            Some(file) if differs => (format!("this tokenizer gives other ids than that of {name}"), &file.span),
            _ => return None,
        };
        let help = "give `tokenizer` what `pretrained` gets, as in `tokenizer = base`";
        Some(Diagnostic::error(Code::Start, message).at(place).label(span, "the model is here").help(help))
    })
}
