//! The trials of a search, as far as they are known before any result.

use crate::diagnostic::{Code, Diagnostic, plural};
use crate::graph::{Builder, Graph};
use crate::lang::{Faults, Spaces, World};
use crate::search::Searcher;
use crate::spec::{Chooser, Experiment};

/// Puts trials that are drawn at random in place of those that have probed the grid. Returns their faults.
pub fn draw(world: &dyn World, spaces: &mut Spaces<Builder>, experiment: &mut Experiment<Graph>) -> Vec<Diagnostic> {
    let Some((search, seed)) = experiment.search.clone() else { return Vec::new() };
    let (mut searcher, mut faults, mut count, name) = (Searcher::new(seed), Faults::default(), 0, &experiment.name);
    let mut short = None;
    experiment.trials.clear();
    for points in 0..search.points {
        let Some(point) = searcher.random(&mut |choose: Chooser| spaces.walk(world, name, choose)) else {
            let message = format!("this asks for {}, but the grid has only {points}", plural(search.points, "trial"));
            let warning = Diagnostic::warning(Code::Search, message).at(&search.span);
            short = Some(warning.help("an axis may be a distribution, such as `log_uniform(1e-4, 1)`"));
            break;
        };
        for drawn in spaces.draw(world, name, count, &mut |question| point.answer(question)) {
            count += 1;
            drawn.faults.into_iter().filter(|_| drawn.is_wanted).for_each(|fault| faults.add(fault, &drawn.axes));
            if drawn.is_wanted { &mut experiment.trials } else { &mut experiment.left_out }.extend(drawn.trial);
        }
    }
    faults.finish(count).chain(short).collect()
}
