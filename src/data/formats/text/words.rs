//! Splits a text into lower-case words and signs.

use unicode_segmentation::UnicodeSegmentation;

/// This is the rule by which a text is split into words.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WordSplitting {
    /// Words end at the boundaries of Unicode's UAX #29. In a script without spaces, each character is a word.
    Unicode,
    /// A word is a run of letters and digits, or one other sign or Chinese or Japanese character. Weights that do not
    /// name their splitting were trained on these.
    Runs,
    /// The words are given, with spaces between them, and keep their letter case.
    Given,
}

impl WordSplitting {
    pub fn each_word(self, text: &str, mut visit: impl FnMut(&str)) {
        let text = if self == Self::Given { text.into() } else { text.to_lowercase() };
        match self {
            Self::Given => text.split_whitespace().for_each(visit),
            Self::Unicode => text.split_word_bounds().map(str::trim).filter(|word| !word.is_empty()).for_each(visit),
            Self::Runs => {
                let joins = |char: &char| char.is_alphanumeric() && !('\u{3040}'..='\u{9fff}').contains(char);
                for word in Vec::from_iter(text.chars()).chunk_by(|a, b| joins(a) && joins(b)) {
                    if !word[0].is_whitespace() {
                        visit(&String::from_iter(word));
                    }
                }
            }
        }
    }
}

/// Counts the words of a text. A code such as `a1-b2` counts as one.
pub fn count_words(text: &str) -> usize {
    text.split_whitespace().map(|run| if run.is_ascii() { 1 } else { run.unicode_words().count() }).sum()
}

#[cfg(test)]
mod tests {
    use super::WordSplitting;

    #[test]
    fn words_end_where_unicode_says() {
        let words = |text| {
            let mut all = Vec::new();
            WordSplitting::Unicode.each_word(text, |word| all.push(word.to_string()));
            all.join("|")
        };
        // The first text is the example of UAX #29, section 4.
        assert_eq!(
            words("The quick (“brown”) fox can’t jump 32.3 feet, right?"),
            "the|quick|(|“|brown|”|)|fox|can’t|jump|32.3|feet|,|right|?"
        );
        assert_eq!(words("กินข้าว"), "กิ|น|ข้|า|ว");
        assert_eq!(words("हिन्दी भाषा"), "हिन्दी|भाषा");
        assert_eq!(words("春天"), "春|天");
    }
}
