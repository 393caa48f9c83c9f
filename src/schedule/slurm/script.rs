//! Writes the batch script of a Slurm job. Only the set-up lines are ever read by its shell as code.

use indexmap::IndexMap;

use super::own_job::WARNED;
use crate::export::files::for_the_shell;
use crate::record::{Resources, TaskKind};
use crate::spec::SlurmOptions;

/// Each of these says what to do with hyperthreads, and some cannot stand beside `--threads-per-core`.
const OF_HYPERTHREADS: [&str; 4] = ["extra-node-info", "hint", "ntasks-per-core", "threads-per-core"];

/// What a batch script is made from. None of its texts may have a control character.
pub struct Script<'a> {
    pub name: &'a str,
    pub cluster: Option<&'a str>,
    pub kind: TaskKind,
    pub tasks: usize,
    pub resources: &'a Resources,
    /// The ids of the jobs that it waits for.
    pub after: &'a [String],
    pub folder: &'a str,
    /// The store, below which the job's logs are.
    pub store: &'a str,
    /// The command that each task runs. It gets the number of the task as one more argument.
    pub command: &'a [&'a str],
    pub settings: &'a SlurmOptions,
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./:,@%+".contains(letter))
}

/// Quotes a value of a directive. `sbatch` reads these lines itself, and expands nothing.
fn for_sbatch(text: &str) -> String {
    if is_plain(text) { text.into() } else { format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")) }
}

impl Script<'_> {
    /// Whether the machine's file leaves out one of our own directives.
    fn is_left_out(&self, directive: &str) -> bool {
        let SlurmOptions { options, omit, .. } = self.settings;
        // Slurm refuses these beside `--mem`.
        let has_own_memory = options.iter().any(|(name, _)| name.starts_with("mem-per-"));
        omit.iter().any(|omitted| omitted == directive) || (directive == "mem" && has_own_memory)
    }

    /// The resource directives that the machine's file overrules. One that it leaves out has no value.
    pub fn overruled(&self) -> IndexMap<String, Option<String>> {
        let overruled = |name: &str| match self.settings.options.iter().rfind(|(option, _)| option == name) {
            Some(given) => Some(given.clone()),
            None => self.is_left_out(name).then(|| (name.to_string(), None)),
        };
        ["cpus-per-task", "gres", "mem", "time"].into_iter().filter_map(overruled).collect()
    }

    /// The text of the script, which is to be submitted in the folder that gets its logs.
    pub fn text(&self) -> String {
        let (Resources { nodes, cpus, gpus, exclusive, memory_bytes, minutes }, settings) =
            (self.resources, self.settings);
        let (is_array, trains) = (self.tasks > 1, self.kind == TaskKind::Train);
        // Slurm takes `%` and `\` for patterns anywhere in a log's path, and cannot escape both. So the script then
        // opens the log itself, and Slurm's own remarks are lost.
        let opens_its_log = self.store.contains(['%', '\\']);
        let log = if is_array { "%a.log" } else { "0.log" };
        let at_once = settings.max_jobs.map_or(String::new(), |most| format!("%{most}"));
        let has_own_threads = settings.options.iter().any(|(name, _)| OF_HYPERTHREADS.contains(&name.as_str()));
        let with_values = [
            ("job-name", Some(self.name.into())),
            ("clusters", self.cluster.map(String::from)),
            ("partition", settings.decision_partition.clone().filter(|_| !trains).or(settings.partition.clone())),
            ("account", settings.account.clone()),
            ("array", is_array.then(|| format!("0-{}{at_once}", self.tasks - 1))),
            ("dependency", (!self.after.is_empty()).then(|| format!("afterany:{}", self.after.join(":")))),
            ("nodes", Some(nodes.to_string())),
            ("ntasks-per-node", Some("1".into())),
            ("cpus-per-task", Some(cpus.to_string())),
            // Slurm's CPU is a hyperthread otherwise.
            ("threads-per-core", (!has_own_threads).then(|| "1".into())),
            ("gres", gpus.clone()),
            ("mem", Some(format!("{}M", memory_bytes >> 20))),
            ("time", minutes.map(|minutes| format!("{}:{:02}:00", minutes / 60, minutes % 60))),
            ("signal", Some(format!("B:USR1@{}", settings.warning))),
            ("output", Some(if opens_its_log { "/dev/null" } else { log }.into())),
            ("open-mode", Some("append".into())),
        ];
        let with_values = with_values.into_iter().filter_map(|(name, value)| Some((name, Some(value?))));
        let switches = ["requeue"].into_iter().chain(exclusive.then_some("exclusive")).map(|name| (name, None));
        // Of two directives with one name the later counts, so those of the machine's file come last.
        let theirs = settings.options.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let ours = with_values.chain(switches).filter(|(name, _)| !self.is_left_out(name));
        let directives = ours.chain(theirs).map(|(name, value)| {
            value.iter().fold(format!("#SBATCH --{name}"), |line, value| format!("{line}={}", for_sbatch(value)))
        });

        let command = Vec::from_iter(self.command.iter().map(|word| for_the_shell(word))).join(" ");
        let task = if is_array { "\"$SLURM_ARRAY_TASK_ID\"" } else { "0" };
        let enter = format!("cd {}", for_the_shell(self.folder));
        let mut lines = vec!["#!/bin/bash".to_string()];
        lines.extend(directives);
        lines.extend(opens_its_log.then(|| format!("exec >>{task}.log 2>&1")));
        lines.extend([format!("trap 'export {WARNED}=1' USR1"), "set -e".into(), enter.clone()]);
        // `set -e` overlooks a failure before `&&`, and set-up lines may leave the folder.
        lines.extend(settings.setup.iter().map(|setup| format!("{setup}\n(exit $?)")));
        lines.extend((!settings.setup.is_empty()).then_some(enter));
        lines.push(format!("exec {command} {task}\n"));
        lines.join("\n")
    }
}
