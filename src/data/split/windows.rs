//! Turns the rows of a split into its windows. A window is known by the first row of its target.

use crate::spec::SeriesWindow;

/// Keeps those `rows` at which a window's target starts. All of the target must be among the rows, and the window must
/// lie within one of the table's `stretches`. A held-out window may look back at other rows, but one that `is_trained`
/// on may not.
pub fn keep_windows(
    rows: &mut Vec<u32>,
    stretches: &[u32],
    SeriesWindow { past, steps, .. }: SeriesWindow,
    is_trained: bool,
) {
    // Each row has the number of members before it.
    let mut before = vec![0; stretches.len() + 1];
    rows.iter().for_each(|&row| before[row as usize + 1] = 1);
    (1..before.len()).for_each(|row| before[row] += before[row - 1]);
    rows.retain(|&row| {
        let (Some(first), end) = ((row as usize).checked_sub(past), row as usize + steps) else { return false };
        let own = if is_trained { first } else { row as usize };
        stretches.get(end - 1).is_some_and(|&start| start as usize <= first) && before[end] - before[own] == end - own
    });
}

/// Returns, in order, all rows that these windows and their targets have.
pub fn rows_of(windows: &[u32], SeriesWindow { past, steps, .. }: SeriesWindow) -> Vec<u32> {
    let (mut sorted, mut rows) = (windows.to_vec(), Vec::<u32>::new());
    sorted.sort_unstable();
    for row in sorted {
        rows.extend((row - past as u32).max(rows.last().map_or(0, |last| last + 1))..row + steps as u32);
    }
    rows
}
