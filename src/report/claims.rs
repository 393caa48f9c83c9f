//! Says how far a run's numbers can be trusted: each variant against its base, and the best against the next.

use indexmap::{IndexMap, IndexSet};

use super::intervals::{Difference, describe, sampling_interval};
use super::summary::{Summary, SummaryRow, bases, metric};
use super::table::thousands;
use crate::record::{is_refit, without_repeats};

/// For each setting that is a variant, by [`without_repeats`], how each of its metrics differs from its base.
pub fn against_bases<'a>(Summary { groups, .. }: &Summary<'a>) -> IndexMap<String, IndexMap<&'a str, Difference>> {
    let compare = |(group, base): (&SummaryRow<'a>, Option<usize>)| {
        let (base, keys) = (&groups[base?], group.rows.iter().flat_map(|row| row.result.metrics.keys()));
        let of_key = |key: &'a String| Some((&**key, Difference::paired(&group.rows, &base.rows, key)?));
        let all = IndexSet::<_>::from_iter(keys).into_iter().filter_map(of_key).collect();
        Some((without_repeats(&group.rows[0].axes), all))
    };
    groups.iter().zip(bases(groups.iter().map(|group| &group.axes))).filter_map(compare).collect()
}

/// Returns a remark if chance alone may have put the best setting before the second best.
pub fn close_call(Summary { groups, headline, .. }: &Summary) -> Option<String> {
    let (best, key) = (groups.iter().find(|group| group.is_best())?, &headline.metric);
    let is_a_rival = |group: &&SummaryRow| {
        !group.is_best() && group.rows.iter().all(|row| row.result.has_weights() && !is_refit(&row.axes))
    };
    let scored = groups.iter().filter(is_a_rival).filter_map(|own| Some((own, headline.score(own.metric(key)?.mean))));
    let (next, _) = scored.reduce(|first, other| if other.1 > first.1 { other } else { first })?;
    let why = match Difference::paired(&best.rows, &next.rows, key).and_then(|difference| difference.interval) {
        Some([low, high]) if low <= 0.0 && 0.0 <= high => {
            format!("the 95% interval of their difference is {}", describe([low, high]))
        }
        Some(_) => return None,
        None => {
            let ([low, high], samples) = sampling_interval(&best.rows[0].result, key)?;
            let is_within = (low..=high).contains(&metric(next.rows[0], key)?);
            is_within.then(|| {
                format!("they differ by less than the sampling error of {} samples", thousands(samples as u64))
            })?
        }
    };
    Some(format!("the best cannot be told from the next, {}: {why}", next.label()))
}

/// Returns a remark on the sampling error of the test accuracy of the best trial, or of the only one.
pub fn sampling_error(Summary { listing, .. }: &Summary) -> Option<String> {
    let row = match &listing.rows[..] {
        [only] => only,
        all => all.iter().find(|row| is_refit(&row.axes)).or(all.iter().find(|row| row.best))?,
    };
    let key = row.result.sample_sizes.keys().find(|key| key.starts_with("test_"))?;
    let (interval, samples) = sampling_interval(&row.result, key)?;
    let (trial, samples) = (&row.result.trial, thousands(samples as u64));
    Some(format!("over {samples} samples, the {key} of {trial} has a 95% interval of {}", describe(interval)))
}
