//! Short hashes of a table's cells. They recognise a row whose fingerprint differs because its table has other columns.

use std::sync::Arc;

use super::hash::{KeySet, pair};

/// A training record keeps this many columns at most.
const MOST_COLUMNS: usize = 16;
/// Rows count as the same ones if so many times more of them agree than would by chance.
const ABOVE_CHANCE: f64 = 10.0;

/// A sketch has a 16-bit hash of each cell of a table.
#[derive(Clone, Default)]
pub struct Sketch {
    /// This is a hash of the names of all columns that the rows' fingerprints are taken from.
    pub schema: u64,
    pub columns: Vec<SketchedColumn>,
}

/// A sketched column has the hash of its name, and a short hash of each cell.
#[derive(Clone)]
pub struct SketchedColumn {
    pub name: u64,
    /// Says whether the rows' fingerprints are taken from this column.
    pub is_of_the_schema: bool,
    pub cells: Arc<[u16]>,
}

/// Returns the share of all pairs of these `cells` that are equal. Short hashes collide now and then in any column.
fn equal_share(cells: &[u16]) -> f64 {
    let mut counts = vec![0u32; 1 << u16::BITS];
    cells.iter().for_each(|&cell| counts[usize::from(cell)] += 1);
    let pairs = |count: f64| count * (count - 1.0);
    let equal: f64 = counts.iter().map(|&count| pairs(count.into())).sum();
    (equal / pairs(cells.len() as f64).max(1.0)).max(1.0 / counts.len() as f64)
}

fn keys_of_rows<'c>(columns: impl Iterator<Item = &'c SketchedColumn>, rows: usize) -> Vec<u64> {
    let mut keys = vec![0; rows];
    for column in columns {
        keys.iter_mut().zip(&*column.cells).for_each(|(key, &cell)| *key = pair(*key, cell.into()));
    }
    keys
}

impl Sketch {
    fn rows(&self) -> usize {
        self.columns.first().map_or(0, |column| column.cells.len())
    }

    /// Returns what a training record keeps: these `rows` of the schema's most telling columns.
    pub fn of_training(&self, rows: &[u32]) -> Self {
        let of_rows = |column: &SketchedColumn| {
            let cells = Arc::from_iter(rows.iter().map(|&row| column.cells[row as usize]));
            (equal_share(&cells), SketchedColumn { cells, ..*column })
        };
        let mut columns = Vec::from_iter(self.columns.iter().filter(|column| column.is_of_the_schema).map(of_rows));
        columns.sort_by(|(a, first), (b, second)| a.total_cmp(b).then(first.name.cmp(&second.name)));
        Self { schema: self.schema, columns: columns.into_iter().take(MOST_COLUMNS).map(|(_, own)| own).collect() }
    }

    /// Tells for each row whether one that was `trained` on agrees with it in all the columns that both have. Returns
    /// `None` where fingerprints tell that, or where no more rows agree than chance would explain.
    pub fn found_in(&self, trained: &Self) -> Option<Vec<bool>> {
        let own = |theirs: &SketchedColumn| self.columns.iter().find(|own| own.name == theirs.name);
        let shared = Vec::from_iter(trained.columns.iter().filter_map(|theirs| Some((own(theirs)?, theirs))));
        if self.schema == trained.schema || shared.is_empty() {
            return None;
        }
        let known = KeySet::from_iter(keys_of_rows(shared.iter().map(|&(_, theirs)| theirs), trained.rows()));
        let keys = keys_of_rows(shared.iter().map(|&(own, _)| own), self.rows());
        let is_found = Vec::from_iter(keys.iter().map(|key| known.contains(key)));

        // A new row may agree with a trained one by chance: as independent columns would, or as trained rows do.
        let distinct = KeySet::from_iter(keys_of_rows(trained.columns.iter(), trained.rows())).len() as f64;
        let if_independent = distinct * shared.iter().map(|(_, theirs)| equal_share(&theirs.cells)).product::<f64>();
        let among_themselves = 2.0 * (distinct - known.len() as f64) / distinct;
        let by_chance = self.rows() as f64 * if_independent.max(among_themselves);
        let found = is_found.iter().filter(|&&is_found| is_found).count() as f64;
        (found > ABOVE_CHANCE * by_chance && found > 1.0).then_some(is_found)
    }

    /// Writes the schema, the numbers of columns and rows, and each column's name and cells, four cells to a word.
    pub fn to_words(&self) -> Vec<u64> {
        let mut words = vec![self.schema, self.columns.len() as u64, self.rows() as u64];
        for column in &self.columns {
            let word = |cells: &[u16]| cells.iter().rfold(0, |word, &cell| word << 16 | u64::from(cell));
            words.push(column.name);
            words.extend(column.cells.chunks(4).map(word));
        }
        words
    }

    pub fn from_words(words: &[u64]) -> Option<Self> {
        let (&[schema, count, rows], rest) = words.split_first_chunk()?;
        let column = |words: &[u64]| {
            let cells = words[1..].iter().flat_map(|word| [0, 16, 32, 48].map(|shift| (word >> shift) as u16));
            SketchedColumn { name: words[0], is_of_the_schema: true, cells: cells.take(rows as usize).collect() }
        };
        let columns = Vec::from_iter(rest.chunks_exact(1 + (rows as usize).div_ceil(4)).map(column));
        (columns.len() as u64 == count).then_some(Self { schema, columns })
    }
}
