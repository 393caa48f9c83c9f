//! Parses the values in a machine file that have units or limits.

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use crate::diagnostic::{Origin, Source};
use crate::frontend::syntax::{self, ExprKind, Literal};
use crate::spec::SlurmOptions;

/// A whole number from 1 to `MOST`.
pub struct Count<const MOST: usize>(pub usize);

/// A size in bytes.
pub struct ByteSize(pub u64);

/// A network latency in seconds.
pub struct Latency(pub f64);

/// A network bandwidth in bytes a second.
pub struct Bandwidth(pub f64);

/// A length of time in seconds.
pub struct TimeSpan(pub u64);

/// The name of a Slurm partition or account.
pub struct SlurmName(pub String);

/// The name of a single Slurm cluster.
pub struct Cluster(pub String);

/// The name of an option of `sbatch` that scripts leave out.
pub struct Omitted(pub String);

/// A GPU's type, as Slurm's `--gres` calls it.
pub struct Gres(pub String);

/// An extra option for `sbatch`: its name, and its value if it has one.
pub struct SbatchFlag(pub String, pub Option<String>);

/// Lines of shell code that set up a job.
pub struct ShellLines(pub String);

/// Reads a scalar as text. An error inside a visitor points at the value, and not at the mapping around it.
struct ScalarVisitor<T>(String, fn(&str) -> Option<T>);

impl<T> Visitor<'_> for ScalarVisitor<T> {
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
        deserializer.deserialize_str(ScalarVisitor(format!("a whole number from 1 to {MOST}"), read))
    }
}

/// Parses a positive number with one of `units`, and multiplies it by that unit's factor.
fn measure(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let with =
        |&(unit, factor): &(&str, f64)| Some(text.trim().strip_suffix(unit)?.trim_end().parse::<f64>().ok()? * factor);
    units.iter().find_map(with).filter(|value| value.is_normal() && *value > 0.0)
}

/// Parses `[DAYS-]HOURS:MINUTES:SECONDS` to seconds.
fn clock_seconds(text: &str) -> Option<f64> {
    let (days, rest) = text.split_once('-').unwrap_or(("0", text));
    let numbers = [days].into_iter().chain(rest.split(':')).map(|part| part.parse::<u32>().ok().map(f64::from));
    let [days, hours, minutes, seconds] = numbers.collect::<Option<Vec<_>>>()?[..] else { return None };
    (minutes.max(seconds) < 60.0).then_some(((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds)
}

macro_rules! scalar {
    ($name:ident, $expected:expr, $read:expr) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(ScalarVisitor($expected.into(), $read))
            }
        }
    };
}

scalar!(ByteSize, "a size such as `80GiB` or `80 GB`", |text| {
    let words: Vec<_> = text.split_whitespace().collect();
    let joined = matches!(words[..], [_] | [_, _])
        .then(|| words.concat())
        .filter(|_| words[1..].iter().all(|unit| unit.chars().all(char::is_alphabetic)))?;
    match *syntax::parse_expression(&Source::new("", &joined, Origin::Library)).ok()?.kind {
        ExprKind::Literal(Literal::Bytes(bytes)) if bytes > 0 => Some(ByteSize(bytes)),
        _ => None,
    }
});

scalar!(Latency, "a time such as `2us` or `0.1 ms`", |text| {
    measure(text, &[("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("μs", 1e-6), ("ms", 1e-3), ("s", 1.0)]).map(Latency)
});

scalar!(Bandwidth, "a rate such as `100Gbit/s` or `12.5 GB/s`", |text| {
    let (amount, prefixes) =
        (text.trim(), [("k", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12), ("Mi", 2f64.powi(20)), ("Gi", 2f64.powi(30))]);
    let units = [("bit/s", 0.125), ("b/s", 0.125), ("bps", 0.125), ("B/s", 1.0)];
    units.iter().find_map(|(unit, bytes)| Some(Bandwidth(measure(amount.strip_suffix(unit)?, &prefixes)? * bytes)))
});

scalar!(TimeSpan, "a time such as `90s`, `30min`, `12h`, `2d` or `1-12:00:00`", |text| {
    let seconds =
        clock_seconds(text).or_else(|| measure(text, &[("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)]));
    seconds.filter(|seconds| (1.0..1e9).contains(seconds)).map(|seconds| TimeSpan(seconds as u64))
});

scalar!(SlurmName, "a name on one line", |text| {
    (!text.trim().is_empty() && !text.contains(char::is_control)).then(|| SlurmName(text.into()))
});

scalar!(Cluster, "the name of one cluster, because jobs can wait for each other only there", |text| {
    SlurmOptions::is_one_cluster(text).then(|| Cluster(text.into()))
});

scalar!(Omitted, format!("one of {}", SlurmOptions::OPTIONAL.join(", ")), |text| {
    let name = text.strip_prefix("--").unwrap_or(text);
    SlurmOptions::OPTIONAL.contains(&name).then(|| Omitted(name.into()))
});

scalar!(Gres, "the type alone, such as `a100` of `--gres=gpu:a100:4`", |text| {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
    (!text.is_empty() && text.chars().all(is_plain)).then(|| Gres(text.into()))
});

scalar!(
    SbatchFlag,
    format!(
        "an option such as `--qos=long`, in quotes if it has a comma, other than --{} (the key `cluster` names a cluster)",
        SlurmOptions::RESERVED.join(", --")
    ),
    |text| {
        let text = text.strip_prefix("--").filter(|text| !text.contains(char::is_control))?;
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
        let is_a_name = !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
        // `sbatch` accepts any prefix of an option's name.
        (is_a_name && !SlurmOptions::RESERVED.iter().any(|reserved| reserved.starts_with(name)))
            .then(|| SbatchFlag(name.into(), value))
    }
);

scalar!(ShellLines, "lines for a shell", |text| {
    (!text.contains(|letter: char| letter.is_control() && !['\n', '\t'].contains(&letter)))
        .then(|| ShellLines(text.trim_end().into()))
});

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: serde::de::DeserializeOwned>(text: &str) -> Option<T> {
        serde_json::from_value(text.into()).ok()
    }

    #[test]
    fn bits_are_not_bytes() {
        let rates =
            ["100Gbit/s", "100 Gb/s", "12.5 GB/s", "1e5 Mbps", "100", "100Gb", "100 gb/s", "0 GB/s", "inf GB/s"];
        let rates = rates.map(|text| read::<Bandwidth>(text).map(|rate| rate.0));
        assert_eq!((&rates[..4], &rates[4..]), (&[Some(12.5e9); 4][..], &[None; 5][..]));
    }

    #[test]
    fn what_slurm_would_take_for_something_else_is_refused() {
        let flags = ["--nodelist=a", "--mem=0", "--nodes=2", "--arr=1-2", "--error=log"];
        assert_eq!(flags.map(|text| read::<SbatchFlag>(text).is_some()), [true, true, false, false, false]);
        assert_eq!(["a100_3g.20gb", "gpu:a100"].map(|text| read::<Gres>(text).is_some()), [true, false]);
    }

    #[test]
    fn a_time_needs_its_unit_or_all_of_the_clock() {
        let times = ["36h", "1.5 d", "1-12:00:00", "36:00:00", "36", "36:00", "1:99:00", "-1h"];
        let times = times.map(|text| read::<TimeSpan>(text).map(|time| time.0));
        assert_eq!((&times[..4], &times[4..]), (&[Some(129_600); 4][..], &[None; 4][..]));
    }
}
