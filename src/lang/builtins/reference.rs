//! `docs/reference.md` is written from the tables. With `UPDATE_DOCS=1` this test rewrites it.

use std::fmt::Write;

use super::{GROUPS, Group, PLANNED, TABLE};
use crate::diagnostic::Code;
use crate::lang::fields::{DATASET, EXPERIMENT};
use crate::lang::module::LIBRARY;

fn page() -> Result<String, std::fmt::Error> {
    let mut page = String::from(
        "# Reference\n\n<!-- Written from the source by `UPDATE_DOCS=1 cargo test --release reference`. -->\n",
    );
    for (title, fields) in [("Fields of an experiment", EXPERIMENT), ("Fields of a dataset", DATASET)] {
        writeln!(page, "\n## {title}\n\n| field | default | meaning |\n| --- | --- | --- |")?;
        for (field, doc) in fields.iter().filter_map(|field| Some((field, field.doc?))) {
            let default = field.default.map_or("required".into(), |default| format!("`{default}`"));
            writeln!(page, "| `{}` | {default} | {doc} |", field.name)?;
        }
    }
    for (group, entries) in GROUPS {
        let title = match group {
            Group::Layers => "Layers",
            Group::Forms => "Layers made of layers",
            Group::Initializers => "Initializers, for `init`",
            Group::Sources => "Sources",
            Group::Training => "Optimizers, losses and selection",
            Group::Schedules => "Schedules",
            Group::Places => "Places",
            Group::Numbers => "Functions",
            Group::Words => "Words",
        };
        writeln!(page, "\n## {title}\n\n| built-in | meaning |\n| --- | --- |")?;
        entries.iter().try_for_each(|entry| writeln!(page, "| `{}` | {} |", entry.0, entry.1))?;
    }
    for (module, text) in LIBRARY {
        writeln!(page, "\n## `{module}`\n\n| declaration | meaning |\n| --- | --- |")?;
        for paragraph in text.split("\n\n").filter(|paragraph| paragraph.starts_with("## ")) {
            let doc: Vec<_> = paragraph.lines().map_while(|line| line.strip_prefix("## ")).collect();
            let head = paragraph
                .lines()
                .nth(doc.len())
                .and_then(|line| line.split_once(' '))
                .expect("a declaration follows")
                .1;
            writeln!(page, "| `{}` | {} |", head.trim_end_matches(" {"), doc.join(" "))?;
        }
    }
    writeln!(page, "\n## Diagnostics\n\n| code | meaning |\n| --- | --- |")?;
    Code::ALL.iter().try_for_each(|(code, meaning)| writeln!(page, "| `{}` | {} |", code.name(), meaning.trim()))?;

    let planned_fields = EXPERIMENT.iter().chain(DATASET).filter(|field| field.doc.is_none());
    let fields: Vec<_> =
        planned_fields.map(|field| format!("`{} = {}`", field.name, field.default.unwrap_or_default())).collect();
    let names: Vec<_> = PLANNED.split_whitespace().map(|name| format!("`{name}`")).collect();
    writeln!(page, "\n## Not supported\n\nEach of these is refused with `exp::unsupported`.\n")?;
    writeln!(page, "- The `weights` of `cross_entropy`.")?;
    writeln!(page, "- These fields at any other value: {}.\n- These names: {}.", fields.join(", "), names.join(", "))?;
    Ok(page)
}

#[test]
fn the_reference_page_is_current() {
    let (path, page) = (concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md"), page().unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run this test with UPDATE_DOCS=1");
}

#[test]
fn every_signature_and_default_parses_and_no_name_stands_twice() {
    assert_eq!(TABLE.len(), GROUPS.iter().map(|(_, entries)| entries.len()).sum::<usize>());
    assert!(TABLE.values().all(|builtin| builtin.parameters().is_empty() != builtin.entry.0.contains('(')));
    assert!(EXPERIMENT.iter().chain(DATASET).all(|field| field.default_value().is_some() == field.default.is_some()));
    assert!(PLANNED.split_whitespace().all(|name| !TABLE.contains_key(name)));
}
