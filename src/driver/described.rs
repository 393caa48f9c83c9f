//! Another machine, as a YAML file describes it.

use std::path::Path;
use std::sync::Arc;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source};
use crate::spec::{Gpu, Isa, Machine, Place};
use crate::syntax::{self, ExprKind, Literal};

const SHIPPED: [(&str, &str); 5] = [
    ("v100", include_str!("../../machines/v100.yaml")),
    ("a100", include_str!("../../machines/a100.yaml")),
    ("h100", include_str!("../../machines/h100.yaml")),
    ("gtx580", include_str!("../../machines/gtx580.yaml")),
    ("genoa", include_str!("../../machines/genoa.yaml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a machine with `cpu`, and perhaps `gpus` and `nodes`")]
struct File {
    cpu: Cpu,
    gpus: Option<Vec<Gpus>>,
    nodes: Option<Count<{ 1 << 20 }>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`cores`, and perhaps `model`, `isa` and `memory`")]
struct Cpu {
    model: Option<String>,
    cores: Count<{ Machine::MAX_THREADS }>,
    isa: Option<Isa>,
    memory: Option<Size>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`model`, and perhaps `count` and `memory`")]
struct Gpus {
    model: String,
    count: Option<Count<{ Place::MAX_DEVICES }>>,
    memory: Option<Size>,
}

struct Count<const MOST: usize>(usize);

struct Size(u64);

/// Reads a scalar as text. A fault inside a visitor is placed at the value, and not at the mapping around it.
struct Scalar<T>(String, fn(&str) -> Option<T>);

impl<T> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.1(text).ok_or_else(|| E::custom(format!("expected {}, found `{text}`", self.0)))
    }
}

impl<'de, const MOST: usize> Deserialize<'de> for Count<MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = |text: &str| text.parse().ok().filter(|count| (1..=MOST).contains(count)).map(Self);
        deserializer.deserialize_str(Scalar(format!("a whole number from 1 to {MOST}"), read))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = |text: &str| {
            let words: Vec<_> = text.split_whitespace().collect();
            let joined = matches!(words[..], [_] | [_, _])
                .then(|| words.concat())
                .filter(|_| words[1..].iter().all(|unit| unit.chars().all(char::is_alphabetic)))?;
            match *syntax::parse_expression(&Source::new("", &joined, Origin::Library)).ok()?.kind {
                ExprKind::Literal(Literal::Bytes(bytes)) if bytes > 0 => Some(Self(bytes)),
                _ => None,
            }
        };
        deserializer.deserialize_str(Scalar("a size such as `80GiB` or `80 GB`".into(), read))
    }
}

/// `name` is a file, or else one of the machines that exp knows.
pub fn described(name: &Path) -> Result<Machine> {
    let text = name.display().to_string();
    let source = match SHIPPED.iter().find(|(known, _)| *known == Machine::plain(&text)) {
        Some((known, text)) if !name.is_file() => Source::new(*known, text, Origin::Library),
        _ if !name.exists() => {
            let known = SHIPPED.map(|(known, _)| known);
            return Err(Diagnostic::error(Code::Machine, format!("there is no file or machine `{text}`"))
                .note(format!("the machines with a name are {}", known.join(", ")))
                .suggest(&text, known));
        }
        _ => super::text::source(name)?,
    };
    read(&source)
}

fn read(source: &Arc<Source>) -> Result<Machine> {
    let File { cpu, gpus, nodes } = crate::yaml::read(source, Code::Machine)?;
    let each = |Gpus { model, count, memory }| {
        std::iter::repeat_n(Gpu { model, memory: memory.map(|size| size.0) }, count.map_or(1, |count| count.0))
    };
    Ok(Machine {
        name: Some(source.name.clone()),
        processor: cpu.model.unwrap_or_else(|| source.name.clone()),
        threads: cpu.cores.0,
        isa: cpu.isa.unwrap_or(Isa::Avx512),
        memory: cpu.memory.map(|size| size.0),
        gpus: crate::spec::Gpus::Described(gpus.into_iter().flatten().flat_map(each).collect()),
        nodes: nodes.map(|nodes| nodes.0),
    })
}
