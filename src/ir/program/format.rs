//! The formats in which values are stored. Memory is counted and copied in words of four bytes, whatever it holds.

use half::bf16;

/// How the elements of a value are stored. Only programs in bf16 have another format than f32.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ElementFormat {
    #[default]
    F32,
    Bf16,
    /// One bit that says whether the element is positive, which is all that a ReLU's gradient needs.
    Signs,
}

impl ElementFormat {
    pub fn bits(self) -> usize {
        match self {
            ElementFormat::F32 => 32,
            ElementFormat::Bf16 => 16,
            ElementFormat::Signs => 1,
        }
    }

    /// The words that hold so many elements.
    pub fn words(self, elements: usize) -> usize {
        elements.div_ceil(32 / self.bits())
    }

    /// Packs elements into words. The first element of a word has its lowest bits.
    pub fn encode(self, elements: &[f32], words: &mut [f32]) {
        let bits_of = |element: f32| match self {
            ElementFormat::F32 => element.to_bits(),
            ElementFormat::Bf16 => bf16::from_f32(element).to_bits().into(),
            ElementFormat::Signs => (element > 0.0).into(),
        };
        for (word, own) in words.iter_mut().zip(elements.chunks(32 / self.bits())) {
            let shifted = own.iter().enumerate().map(|(at, &element)| bits_of(element) << (at * self.bits()));
            *word = f32::from_bits(shifted.sum());
        }
    }

    /// Unpacks the first `count` elements.
    pub fn decode(self, words: &[f32], count: usize) -> Vec<f32> {
        let element = |index: usize| {
            let bits = words[index * self.bits() / 32].to_bits() >> (index * self.bits() % 32);
            match self {
                ElementFormat::F32 => f32::from_bits(bits),
                ElementFormat::Bf16 => bf16::from_bits(bits as u16).to_f32(),
                ElementFormat::Signs => (bits & 1) as f32,
            }
        };
        (0..count).map(element).collect()
    }
}
