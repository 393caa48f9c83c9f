//! Model parallelism: cuts a model into parts, one for each device, and says which part each layer belongs to.

use crate::ir::model::{Graph, Varies};

/// Cuts where `on` says. An unmarked layer follows its first input, and too high a part counts as the last.
pub fn as_marked(graph: &Graph, count: usize) -> Vec<usize> {
    let mut parts: Vec<usize> = Vec::new();
    for layer in &graph.layers {
        let comes_in =
            |&&input: &&usize| input < layer.nodes.start && graph.nodes[input].tensor.varies == Varies::BySample;
        let input = graph.nodes[layer.nodes.clone()].iter().flat_map(|node| &node.inputs).find(comes_in);
        let follows = input.map_or(parts.last(), |&input| parts.get(graph.nodes[input].layer));
        parts.push(layer.part.as_deref().or(follows).map_or(0, |&part| part.min(count - 1)));
    }
    parts
}

/// Cuts `costs` into runs, one for each capacity in turn, so that the highest ratio of cost to capacity is least.
pub fn balanced(costs: &[f64], capacities: &[f64]) -> Vec<usize> {
    /// After this many bisections the bound is as exact as a float can be.
    const ROUNDS: usize = 60;
    let last = capacities.len() - 1;
    let fill = |bound: f64| {
        let (mut parts, mut part, mut load, mut fits) = (Vec::new(), 0, 0.0, true);
        let mut left = costs.iter().filter(|&&cost| cost > 0.0).count();
        for &cost in costs {
            // A part is also closed where the later ones would otherwise get nothing.
            if cost > 0.0
                && load > 0.0
                && part < last
                && (load + cost > bound * capacities[part] || left <= last - part)
            {
                (part, load) = (part + 1, 0.0);
            }
            (load, left) = (load + cost, left - usize::from(cost > 0.0));
            fits &= load <= bound * capacities[part];
            parts.push(part);
        }
        (parts, fits)
    };
    let (mut low, mut high) = (0.0, costs.iter().sum::<f64>() / capacities.iter().copied().fold(f64::MAX, f64::min));
    for _ in 0..ROUNDS {
        let middle = f64::midpoint(low, high);
        *if fill(middle).1 { &mut high } else { &mut low } = middle;
    }
    fill(high).0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Key;

    #[test]
    fn no_other_cut_is_better_balanced() {
        for case in 0..200 {
            let key = Key::new(case, "costs");
            let costs: Vec<_> = (0..8).map(|layer| 1.0 + key.below(layer, 20) as f64).collect();
            let worst = |parts: &[usize]| {
                let load =
                    |part| costs.iter().zip(parts).filter(|&(_, &own)| own == part).map(|(cost, _)| cost).sum::<f64>();
                (0..3).map(load).fold(0.0, f64::max)
            };
            let cut =
                |(a, b)| (0..8).map(|layer| usize::from(layer >= a) + usize::from(layer >= b)).collect::<Vec<_>>();
            let least =
                (1..8).flat_map(|a| (a + 1..8).map(move |b| (a, b))).map(|at| worst(&cut(at))).fold(f64::MAX, f64::min);
            let parts = balanced(&costs, &[1.0; 3]);
            assert!(worst(&parts) == least && parts.is_sorted() && parts[7] == 2, "{costs:?}: {parts:?}");
        }
        assert_eq!(balanced(&[1.0; 4], &[3.0, 1.0]), [0, 0, 0, 1]);
    }
}
