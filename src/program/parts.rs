//! What each device holds where a program's layers are spread over several.

use super::{Home, Program, bytes};

impl Program {
    /// For each part, the bytes of its state and the most that its other values take at one time. `parts` has the part
    /// of each layer. A value that crosses between two parts is in both.
    pub fn bytes_by_part(&self, parts: &[usize], count: usize) -> Vec<[u64; 2]> {
        let size = |value: usize| bytes(&[self.values[value].size.of(self.batch)]);
        // For each value: each part that uses it, with its first and last instruction there.
        let mut uses: Vec<Vec<(usize, usize, usize)>> = vec![Vec::new(); self.values.len()];
        for (index, instruction) in self.instructions.iter().enumerate() {
            // What belongs to no layer is done where its operands are.
            let home = |value: usize| uses[value].first().map(|&(part, ..)| part);
            let own = instruction.layer.map(|layer| parts[layer]);
            let part = own.or_else(|| home(instruction.reads.first()?.0)).unwrap_or(0);
            for value in instruction.reads.iter().chain(&instruction.writes) {
                let uses = &mut uses[value.0];
                match uses.iter_mut().find(|(known, ..)| *known == part || own.is_none()) {
                    Some((.., last)) => *last = index,
                    None => uses.push((part, index, index)),
                }
            }
        }

        let (mut totals, mut changes) = (vec![[0u64; 2]; count], Vec::new());
        for (value, &(part, first, last)) in
            uses.iter().enumerate().flat_map(|(value, uses)| uses.iter().map(move |one| (value, one)))
        {
            match self.values[value].home {
                Home::State(_) => totals[part][0] = totals[part][0].saturating_add(size(value)),
                Home::Slot(_) => {
                    changes.extend([(first, i128::from(size(value)), part), (last + 1, -i128::from(size(value)), part)])
                }
            }
        }
        changes.sort_unstable();
        let mut live = vec![0; count];
        for (_, change, part) in changes {
            live[part] += change;
            totals[part][1] = totals[part][1].max(live[part].try_into().unwrap_or(u64::MAX));
        }
        totals
    }
}
