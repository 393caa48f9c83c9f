//! The element types of arrays, which NumPy calls dtypes.

/// An element type says how the bytes of an array are read as numbers or texts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArrayElement {
    /// As in NumPy, this is `b`, `i`, `u` or `f` for numbers, and `S` or `U` for texts.
    pub kind: u8,
    /// One element has this many bytes.
    pub width: usize,
    pub is_big_endian: bool,
}

impl ArrayElement {
    /// This is how the cache holds floats.
    pub const FLOAT: Self = Self { kind: b'f', width: 4, is_big_endian: cfg!(target_endian = "big") };

    pub fn unsigned(width: usize) -> Self {
        Self { kind: b'u', width, is_big_endian: false }
    }

    /// Parses NumPy's description, such as `<f4`.
    pub fn named(name: &str) -> Option<Self> {
        let (kind, count) = name.trim_start_matches(['<', '>', '|', '=']).split_at_checked(1)?;
        let (kind, count) = (kind.as_bytes()[0], usize::from(count.parse::<u16>().ok()?));
        let is_known =
            matches!((kind, count), (b'b', 1) | (b'i' | b'u', 1 | 2 | 4 | 8) | (b'f', 2 | 4 | 8) | (b'S' | b'U', 1..));
        let width = if kind == b'U' { 4 * count } else { count };
        is_known.then(|| Self { kind, width, is_big_endian: name.starts_with('>') })
    }

    pub fn is_byte(self) -> bool {
        (self.kind, self.width) == (b'u', 1)
    }

    pub fn is_text(self) -> bool {
        matches!(self.kind, b'S' | b'U')
    }

    fn bits(self, bytes: &[u8]) -> u64 {
        let join = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.is_big_endian { bytes.iter().fold(0, join) } else { bytes.iter().rfold(0, join) }
    }

    pub fn numbers(self, bytes: &[u8]) -> impl Iterator<Item = f64> + Clone {
        bytes.chunks_exact(self.width).map(move |bytes| match (self.kind, self.width, self.bits(bytes)) {
            (b'f', 2, bits) => half::f16::from_bits(bits as u16).into(),
            (b'f', 4, bits) => f32::from_bits(bits as u32).into(),
            (b'f', _, bits) => f64::from_bits(bits),
            (b'i', width, bits) => ((bits << (64 - 8 * width)).cast_signed() >> (64 - 8 * width)) as f64,
            (.., bits) => bits as f64,
        })
    }

    /// Does what [`Self::numbers`] does, with loops that vectorise for the usual types.
    pub fn convert(self, bytes: &[u8], to: &mut [f32]) {
        fn each<const WIDTH: usize>(bytes: &[u8], to: &mut [f32], convert: impl Fn([u8; WIDTH]) -> f32) {
            to.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, &bytes)| *to = convert(bytes));
        }
        match (self.kind, self.width, self.is_big_endian) {
            (b'f', 4, false) => each(bytes, to, f32::from_le_bytes),
            (b'f', 8, false) => each(bytes, to, |bytes| f64::from_le_bytes(bytes) as f32),
            (b'u', 2, false) => each(bytes, to, |bytes| u16::from_le_bytes(bytes).into()),
            (b'u', 4, false) => each(bytes, to, |bytes| u32::from_le_bytes(bytes) as f32),
            _ => to.iter_mut().zip(self.numbers(bytes)).for_each(|(to, value)| *to = value as f32),
        }
    }

    pub fn texts(self, bytes: &[u8]) -> impl Iterator<Item = String> {
        bytes.chunks_exact(self.width).map(move |bytes| {
            let char = |bytes| char::from_u32(self.bits(bytes) as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
            let text: String = if self.kind == b'U' {
                bytes.chunks_exact(4).map(char).collect()
            } else {
                String::from_utf8_lossy(bytes).into()
            };
            text.trim_end_matches('\0').trim().into()
        })
    }
}
