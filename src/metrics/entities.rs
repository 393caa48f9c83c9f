//! Precision, recall and F1 over named entities, as seqeval and conlleval count them.

use std::collections::HashSet;

use crate::spec::ClassScore;

/// Where a token stands in its entity.
#[derive(Clone, Copy, PartialEq)]
enum Prefix {
    Outside,
    Begin,
    Inside,
    End,
    Single,
}

/// A tag scheme has the prefix and the type of entity of each class.
pub struct TagScheme(Vec<(Prefix, String)>);

impl TagScheme {
    /// Returns `None` unless all classes are tags such as `O`, `B-person` and `I-person`.
    pub fn of(names: &[String]) -> Option<Self> {
        let parse = |name: &String| {
            let (prefix, kind) = name.split_once(['-', '_']).unwrap_or((name, ""));
            let prefix = match prefix {
                "O" if kind.is_empty() => Prefix::Outside,
                "B" => Prefix::Begin,
                "I" | "M" => Prefix::Inside,
                "E" | "L" => Prefix::End,
                "S" | "U" => Prefix::Single,
                _ => return None,
            };
            Some((prefix, kind.to_string()))
        };
        names.iter().map(parse).collect::<Option<Vec<_>>>().filter(|tags| !tags.is_empty()).map(Self)
    }

    /// Finds the first and the last token, and the type, of each entity. A stray `I-` begins one.
    fn entities(&self, classes: impl Iterator<Item = usize>) -> HashSet<(usize, usize, &str)> {
        let (mut all, mut is_open) = (Vec::<(usize, usize, &str)>::new(), false);
        for (at, class) in classes.enumerate() {
            // A logit to spare stands for no entity.
            let (prefix, kind) = self.0.get(class).map_or((Prefix::Outside, ""), |(prefix, kind)| (*prefix, kind));
            match (prefix, all.last_mut()) {
                (Prefix::Outside, _) => {}
                (Prefix::Inside | Prefix::End, Some((_, last, own))) if is_open && *own == kind => *last = at,
                _ => all.push((at, at, kind)),
            }
            is_open = matches!(prefix, Prefix::Begin | Prefix::Inside);
        }
        all.into_iter().collect()
    }
}

/// Counts entities over all sentences and types. One is right if its type and both of its ends are.
#[derive(Default)]
pub struct EntityCounts {
    labelled: usize,
    predicted: usize,
    right: usize,
}

impl EntityCounts {
    /// Adds a sentence, which has the label and the prediction of each word.
    pub fn add(&mut self, scheme: &TagScheme, sentence: &[[usize; 2]]) {
        let [labelled, predicted] = [0, 1].map(|side| scheme.entities(sentence.iter().map(|pair| pair[side])));
        self.labelled += labelled.len();
        self.predicted += predicted.len();
        self.right += labelled.intersection(&predicted).count();
    }

    pub fn score(&self, score: ClassScore) -> f64 {
        let (part, whole) = match score {
            ClassScore::Precision => (self.right, self.predicted),
            ClassScore::Recall => (self.right, self.labelled),
            _ => (2 * self.right, self.labelled + self.predicted),
        };
        part as f64 / whole.max(1) as f64
    }
}
