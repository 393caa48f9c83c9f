//! Reads a machine file: the YAML description of another machine or of a cluster, as `--machine` takes it.

mod scalars;

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, Span};
use crate::spec::{Gpu, Gpus, Interconnect, Isa, Machine, Place, SlurmOptions};
use scalars::{
    Bandwidth, ByteSize, Cluster, Count, Gres, Latency, Omitted, SbatchFlag, ShellLines, SlurmName, TimeSpan,
};

/// Slurm may send a signal a minute early, and a job needs some time before that to get anything done.
const LEAST_WORKING_TIME: u64 = 120;

const SHIPPED: [(&str, &str); 5] = [
    ("v100", include_str!("../../../machines/v100.yaml")),
    ("a100", include_str!("../../../machines/a100.yaml")),
    ("h100", include_str!("../../../machines/h100.yaml")),
    ("gtx580", include_str!("../../../machines/gtx580.yaml")),
    ("genoa", include_str!("../../../machines/genoa.yaml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a machine with `cpu`, and perhaps `gpus`, `nodes`, `link` and `slurm`")]
struct MachineFile {
    cpu: CpuSection,
    gpus: Option<Vec<GpuSection>>,
    nodes: Option<Count<{ 1 << 20 }>>,
    link: Option<LinkSection>,
    slurm: Option<SlurmSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`cores`, and perhaps `model`, `isa` and `memory`")]
struct CpuSection {
    model: Option<String>,
    cores: Count<{ Machine::MAX_THREADS }>,
    isa: Option<Isa>,
    memory: Option<ByteSize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`model`, and perhaps `count`, `memory` and `gres`")]
struct GpuSection {
    model: String,
    count: Option<Count<{ Place::MAX_DEVICES }>>,
    memory: Option<ByteSize>,
    gres: Option<Gres>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`latency` and `bandwidth`")]
struct LinkSection {
    latency: Latency,
    bandwidth: Bandwidth,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "settings such as `partition`, `account`, `max_time` and `setup`")]
struct SlurmSection {
    cluster: Option<Cluster>,
    partition: Option<SlurmName>,
    decision_partition: Option<SlurmName>,
    account: Option<SlurmName>,
    options: Option<Vec<SbatchFlag>>,
    omit: Option<Vec<Omitted>>,
    max_time: Option<TimeSpan>,
    max_jobs: Option<Count<{ 1 << 22 }>>,
    max_array: Option<Count<{ 1 << 22 }>>,
    warning: Option<TimeSpan>,
    setup: Option<Vec<ShellLines>>,
}

/// Loads the machine in the file `name`, or else the built-in machine of that name.
pub fn described(name: &Path) -> Result<Machine> {
    let text = name.display().to_string();
    let source = match SHIPPED.iter().find(|(known, _)| *known == Machine::normalized_name(&text)) {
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

pub fn read(source: &Arc<Source>) -> Result<Machine> {
    let MachineFile { cpu, gpus, nodes, link, slurm } = crate::yaml::read(source, Code::Machine)?;
    let each = |GpuSection { model, count, memory, gres }| {
        let gpu = Gpu { model, memory: memory.map(|size| size.0) };
        std::iter::repeat_n((gpu, gres.map(|name| name.0)), count.map_or(1, |count| count.0))
    };
    let (gpus, gres) = gpus.into_iter().flatten().flat_map(each).unzip();
    Ok(Machine {
        name: Some(source.name.clone()),
        cpu: cpu.model.unwrap_or_else(|| source.name.clone()),
        threads: cpu.cores.0,
        isa: cpu.isa.unwrap_or(Isa::Amx),
        memory: cpu.memory.map(|size| size.0),
        gpus: Gpus::Described(gpus),
        nodes: nodes.map(|nodes| nodes.0),
        link: link.map(|link| Interconnect { latency: link.latency.0, bandwidth: link.bandwidth.0 }),
        slurm: slurm_options(slurm.unwrap_or_default(), gres, source)?,
        source: Some(Arc::clone(source)),
    })
}

fn slurm_options(given: SlurmSection, gres: Vec<Option<String>>, source: &Arc<Source>) -> Result<SlurmOptions> {
    let (defaults, name) = (SlurmOptions::default(), |name: Option<SlurmName>| name.map(|name| name.0));
    let (max_time, warning) =
        (given.max_time.map(|time| time.0), given.warning.map_or(defaults.warning, |time| time.0));
    let refuse = |key: &str, message: String| {
        let start = source.text.find(&format!("{key}:")).unwrap_or_default();
        Err(Diagnostic::error(Code::Machine, message).at(&Span::new(source, start..start)))
    };
    let omit = Vec::from_iter(given.omit.into_iter().flatten().map(|name| name.0));
    let omits = |option: &str| omit.iter().any(|name| name == option);
    if omits("time") && max_time.is_some() {
        return refuse("max_time", "`omit` leaves out `--time`, so `max_time` would do nothing; remove one".into());
    } else if omits("gres") && gres.iter().any(Option::is_some) {
        return refuse("gres", "`omit` leaves out `--gres`, so a GPU's `gres` would do nothing; remove one".into());
    } else if warning > u16::MAX.into() {
        return refuse("warning", format!("Slurm warns a job {} s ahead at most", u16::MAX));
    } else if max_time.is_some_and(|most| most < warning + LEAST_WORKING_TIME) {
        let message = format!(
            "a job is told to leave {warning} s before its end and needs time to work, so `max_time` must be at least {} s",
            warning + LEAST_WORKING_TIME
        );
        return refuse("max_time", message);
    }
    Ok(SlurmOptions {
        cluster: given.cluster.map(|name| name.0),
        partition: name(given.partition),
        decision_partition: name(given.decision_partition),
        account: name(given.account),
        options: given.options.into_iter().flatten().map(|SbatchFlag(name, value)| (name, value)).collect(),
        omit,
        max_time,
        max_jobs: given.max_jobs.map(|count| count.0),
        max_array: given.max_array.map_or(defaults.max_array, |count| count.0),
        warning,
        setup: given.setup.into_iter().flatten().map(|lines| lines.0).collect(),
        gres,
    })
}
