//! Parses numbers as people and spreadsheets write them: `1,234.5`, `1.234,5`, `(12)`, `5%`, `$3`.

const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];

/// Finds the currency or the per-cent sign in a cell.
pub fn unit(cell: &str) -> Option<char> {
    cell.chars().find(|char| CURRENCIES.contains(char) || *char == '%')
}

pub fn is_number(cell: &str) -> bool {
    parse(cell, '.').or_else(|| parse(cell, ',')).is_some()
}

/// Recognises infinity as pandas and R write it. It is no value that a model can take, but no category either.
pub fn is_infinite(cell: &str) -> bool {
    ["inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(cell.trim_start_matches(['-', '+'])))
}

/// Returns the word after a number, as in `3.5 kg` or `20°C`.
pub fn measure(cell: &str) -> Option<&str> {
    let (number, word) = cell.split_at(cell.find(|char: char| char.is_alphabetic() || char == '°')?);
    (is_number(number) && !is_number(cell) && word.len() <= 12 && !word.contains(' ')).then_some(word)
}

/// Parses a number with this decimal `mark`. What `f32` cannot hold is no number.
pub fn parse(cell: &str, mark: char) -> Option<f64> {
    let plain = if mark == '.' { cell.parse().ok() } else { None };
    plain.or_else(|| adorned(cell, mark)).filter(|&number: &f64| (number as f32).is_finite())
}

fn adorned(cell: &str, mark: char) -> Option<f64> {
    fn bare(text: &str) -> &str {
        text.trim_matches(|char| CURRENCIES.contains(&char) || char == ' ')
    }
    let cell = bare(cell);
    let negative = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(cell.strip_prefix(['-', '−']));
    let rest = bare(negative.or(cell.strip_prefix('+')).unwrap_or(cell));
    let (rest, shift) = rest.strip_suffix('%').map_or((rest, 0), |rest| (rest.trim_end(), -2));
    let (rest, exponent) = rest.split_once(['e', 'E']).unwrap_or((rest, "0"));
    let (whole, fraction) = rest.split_once(mark).unwrap_or((rest, ""));

    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let mut groups = whole.split(['.', ',', ' ', '\'', '’']);
    let first = groups.next()?;
    let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
    if !(is_digits(first) && is_digits(fraction) && groups.all(|group| leads && group.len() == 3 && is_digits(group))) {
        return None;
    }
    let (sign, whole) =
        (if negative.is_some() { "-" } else { "" }, whole.replace(|char: char| !char.is_ascii_digit(), ""));
    format!("{sign}{whole}.{fraction}e{}", i32::from(exponent.parse::<i16>().ok()?) + shift).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn each_mark_reads_what_it_can_mean() {
        let cases = [
            ("1.5", Some(1.5), None),
            ("-1,5E+03", None, Some(-1500.0)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0.123", Some(0.123), None),
            ("1.234.567,8", None, Some(1234567.8)),
            ("1 234", Some(1234.0), Some(1234.0)),
            ("($1,200.50)", Some(-1200.5), None),
            ("−3 €", Some(-3.0), Some(-3.0)),
            ("12.3 %", Some(0.123), None),
        ];
        for (cell, with_point, with_comma) in cases {
            assert_eq!([parse(cell, '.'), parse(cell, ',')], [with_point, with_comma], "{cell}");
        }
        for cell in ["", "-", ".", "$", "e5", "inf", "1e99", "12,34,5", "1.2.3", "10²", "5 kg", "--1"] {
            assert_eq!([parse(cell, '.'), parse(cell, ',')], [None; 2], "{cell}");
        }
    }
}
