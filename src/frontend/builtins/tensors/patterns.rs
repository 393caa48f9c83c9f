//! Parses the patterns of `rearrange` and `einsum`, which name the axes of tensors as einops does.

/// The name of an axis. Those that `...` stands for are numbered from the last.
pub type AxisName = String;

const ELLIPSIS: &str = "...";

/// One side of a pattern: for each axis of a tensor, the names of the axes that it is made of.
pub struct PatternSide(Vec<(Vec<AxisName>, bool)>);

impl PatternSide {
    /// Outside `rearrange`, axes may be single letters with no space between them.
    pub fn parse(text: &str, by_letters: bool) -> Result<Self, String> {
        let spaced = text.replace('(', " ( ").replace(')', " ) ").replace(ELLIPSIS, " ... ");
        let (mut axes, mut open) = (Vec::new(), None::<Vec<AxisName>>);
        for word in spaced.split_whitespace() {
            let is_a_name = word.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
                && !word.starts_with(char::is_numeric);
            match (word, &mut open) {
                ("(", None) => open = Some(Vec::new()),
                (")", Some(_)) => axes.extend(open.take().map(|group| (group, true))),
                ("1", None) => axes.push((Vec::new(), true)),
                ("1", Some(_)) => {}
                _ if !is_a_name && word != ELLIPSIS => return Err(format!("`{word}` cannot stand here in a pattern")),
                (_, Some(group)) => group.push(word.into()),
                _ if by_letters && is_a_name => axes.extend(word.chars().map(|letter| (vec![letter.into()], false))),
                _ => axes.push((vec![word.into()], false)),
            }
        }
        let side = Self(axes);
        match open {
            Some(_) => Err("a `(` in the pattern is not closed".into()),
            None if side.0.iter().flat_map(|(names, _)| names).filter(|name| *name == ELLIPSIS).count() > 1 => {
                Err("one side of a pattern may have one `...`".into())
            }
            None => Ok(side),
        }
    }

    pub fn has_groups(&self) -> bool {
        self.0.iter().any(|(_, is_a_group)| *is_a_group)
    }

    /// How many axes of a tensor with this `rank` are left for `...`, or `None` if the side does not fit it.
    pub fn spare(&self, rank: usize) -> Option<usize> {
        let named = self.0.iter().filter(|(names, _)| names != &[ELLIPSIS]).count();
        rank.checked_sub(named).filter(|&spare| spare == 0 || named < self.0.len())
    }

    /// Returns its axes, with `spare` of them in place of `...`.
    pub fn axes(&self, spare: usize) -> Vec<Vec<AxisName>> {
        let spelt = |name: &AxisName| match name == ELLIPSIS {
            true => (0..spare).rev().map(|number| format!("{ELLIPSIS}{number}")).collect(),
            false => vec![name.clone()],
        };
        let of_one = |(names, is_a_group): &(Vec<AxisName>, bool)| {
            let names = names.iter().flat_map(spelt);
            if *is_a_group { vec![names.collect()] } else { Vec::from_iter(names.map(|name| vec![name])) }
        };
        self.0.iter().flat_map(of_one).collect()
    }
}

pub fn split(pattern: &str) -> Result<(&str, &str), String> {
    pattern.split_once("->").ok_or("the pattern needs a `->` before the axes of the result".into())
}

pub fn first_repeated(names: &[AxisName]) -> Option<&AxisName> {
    names.iter().enumerate().find_map(|(at, name)| names[..at].contains(name).then_some(name))
}
