//! Collects the documentation of built-ins, fields and the standard library for `exp doc` and `docs/reference.md`.

use super::{SECTIONS, tensors};
use crate::frontend::resolve::schema::{DATASET, EXPERIMENT, Field};
use crate::frontend::stdlib::LIBRARY;
use crate::record::ReferenceTopic;

pub const EXPERIMENT_FIELDS: &str = "Fields of an experiment";
pub const DATASET_FIELDS: &str = "Fields of a dataset";

/// The keywords of the grammar, and the names that have a value only in a model. `docs/language.md` says more.
const FORMS: [(&str, &str); 18] = [
    ("use std.models.{a, b as c}", "Imports from the standard library, or with `\"file.exp\".{…}` from a file."),
    ("let name = value", "Binds a name, at the top of a file or in any block."),
    ("for name in list { … }", "The block's layers for each item in turn, each time with their own weights."),
    ("as name", "Names the chain before it. The name is in its weights' paths, and later gives its output."),
    ("on part", "Marks the chain before it as that part, from 0, of a model under `model_parallel`."),
    ("classes", "In a model: the width that the target needs, such as the number of classes."),
    ("channels", "In a model: the channels or features that come into the current line."),
    ("pi", "The number π."),
    ("layer name(x, …) { … }", "Declares a layer in tensor code: `let`s, and then the tensor that it gives."),
    ("loss name(output, target, …) { … }", "Declares a loss in tensor code. The mean of its result is minimised."),
    ("metric name(output, target, …) { … }", "Declares a metric in tensor code. The mean of its result is reported."),
    ("optimizer name(w, g, lr, …) { … }", "Declares an optimizer in tensor code, which ends with `update(…)`."),
    ("a @ b", "The matrix product of two tensors, as `torch.matmul` computes it."),
    ("[value for name in list if condition]", "Makes a list of the value for each item. The `if` may be left out."),
    ("extends experiment", "Inherits another experiment's fields, axes, conditions and variants."),
    ("grid { axis = list, … }", "Makes a trial of each combination. An axis named like a field sets that field."),
    ("where condition", "In a grid: leaves out the trials for which it does not hold."),
    ("vary { variant { field = value }, … }", "Adds the axis `variant`, with `base` and one change at a time."),
];

pub fn is_field(topic: &ReferenceTopic) -> bool {
    [DATASET_FIELDS, EXPERIMENT_FIELDS].contains(&&*topic.section)
}

/// All entries of the reference, in the order of its sections.
pub fn topics() -> Vec<ReferenceTopic> {
    let mut topics = FORMS.map(|(usage, meaning)| ReferenceTopic::new("Forms", usage, meaning)).to_vec();
    for (section, fields) in [(EXPERIMENT_FIELDS, EXPERIMENT), (DATASET_FIELDS, DATASET)] {
        for &Field { name, default, doc } in fields {
            topics.push(match default {
                Some(default) => ReferenceTopic::new(section, &format!("{name} = {default}"), doc),
                None => ReferenceTopic::new(section, name, &format!("Required. {doc}")),
            });
        }
    }
    for (section, _, entries) in SECTIONS {
        topics.extend(entries.iter().map(|entry| ReferenceTopic::new(section, entry.signature, entry.doc)));
    }
    for (section, entries) in tensors::SECTIONS {
        topics.extend(entries.iter().map(|entry| ReferenceTopic::new(section, entry.signature, entry.doc)));
    }
    // In the library, each declaration is a paragraph that starts with its `##` lines.
    for (module, text) in LIBRARY {
        for paragraph in text.split("\n\n").filter(|paragraph| paragraph.starts_with("## ")) {
            let doc: Vec<_> = paragraph.lines().map_while(|line| line.strip_prefix("## ")).collect();
            if let Some((_, head)) = paragraph.lines().nth(doc.len()).and_then(|line| line.split_once(' ')) {
                topics.push(ReferenceTopic::new(module, head.trim_end_matches(" {"), &doc.join(" ")));
            }
        }
    }
    topics
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::builtins::{TABLE, TENSOR_TABLE};

    fn page() -> String {
        let mut page =
            "# Reference\n\n<!-- Written from the source by `UPDATE_DOCS=1 cargo test --release reference`. -->\n\n"
                .to_string();
        page += "`exp doc NAME` prints these entries, and `exp explain CODE` says more about a diagnostic. What follows `=` is a\ndefault. Some of this is [checked, but not run](language.md#what-is-only-checked).\n";
        for section in [topics(), ReferenceTopic::of_codes()].concat().chunk_by(|a, b| a.section == b.section) {
            page += &format!("\n## {}\n\n| written | meaning |\n| --- | --- |\n", section[0].section);
            page.extend(section.iter().map(|topic| format!("| `{}` | {} |\n", topic.usage, topic.meaning)));
        }
        page
    }

    #[test]
    fn the_reference_page_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, page()).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page(), "run this test with UPDATE_DOCS=1");
    }

    #[test]
    fn every_signature_and_default_parses_and_no_name_stands_twice() {
        assert_eq!(TABLE.len(), SECTIONS.iter().map(|(.., entries)| entries.len()).sum::<usize>());
        assert_eq!(TENSOR_TABLE.len(), tensors::SECTIONS.iter().map(|(_, entries)| entries.len()).sum::<usize>());
        let mut all = TABLE.values().map(|(own, _)| own).chain(TENSOR_TABLE.values().map(|(own, _)| own));
        assert!(all.all(|builtin| builtin.parameters().is_empty() != builtin.signature.contains('(')));
        assert!(
            EXPERIMENT.iter().chain(DATASET).all(|field| field.default_value().is_some() == field.default.is_some())
        );
    }

    #[test]
    fn every_declaration_of_the_library_is_documented() {
        let is_declaration = |line: &&str| {
            ["model ", "dataset ", "layer ", "loss ", "optimizer "].iter().any(|word| line.starts_with(word))
        };
        let declared = LIBRARY.iter().flat_map(|(_, text)| text.lines()).filter(is_declaration).count();
        assert_eq!(topics().iter().filter(|topic| topic.section.starts_with("std.")).count(), declared);
    }
}
