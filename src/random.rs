//! The counter-based random number generator (RNG). A number is a function of its key and its index alone, so no draw
//! depends on which thread makes it or on what was drawn before.

/// Names a stream of numbers. The stream is SplitMix64 (Steele, Lea and Flood, 2014) started from the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u64);

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Key {
    pub fn new(seed: u64, purpose: &str) -> Self {
        Key(0).with(seed).with_text(purpose)
    }

    /// Derives the key of a sub-stream, such as that of one epoch or one sample.
    pub fn with(self, number: u64) -> Self {
        Key(mix(self.bits(number) ^ self.0.rotate_left(32)))
    }

    pub fn with_text(self, text: &str) -> Self {
        text.bytes().fold(self.with(text.len() as u64), |key, byte| key.with(u64::from(byte)))
    }

    /// Returns the raw state, for a GPU kernel that computes the stream itself.
    pub fn start(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn bits(self, index: u64) -> u64 {
        mix(self.0.wrapping_add(GOLDEN_GAMMA.wrapping_mul(index.wrapping_add(1))))
    }

    /// Draws uniformly from [0, 1).
    #[inline(always)]
    pub fn uniform(self, index: u64) -> f32 {
        (self.bits(index) >> 40) as u32 as f32 / (1 << 24) as f32
    }

    /// Draws uniformly from [0, 1), with the precision of an `f64`.
    pub fn fraction(self, index: u64) -> f64 {
        (self.bits(index) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Draws from the standard normal, by Box and Muller's method. `libm` gives the same bits on every platform.
    pub fn normal(self, index: u64) -> f32 {
        let bits = self.bits(index);
        let radius = ((bits >> 32) as f32 + 0.5) / (1u64 << 32) as f32;
        let angle = (bits as u32 >> 8) as f32 / (1 << 24) as f32;
        (-2.0 * libm::logf(radius)).sqrt() * libm::cosf(std::f32::consts::TAU * angle)
    }

    /// Draws a whole number from `0..bound`.
    pub fn below(self, index: u64, bound: usize) -> usize {
        ((u128::from(self.bits(index)) * bound as u128) >> 64) as usize
    }

    /// Draws from the beta distribution with both parameters `alpha`. It uses up the whole stream.
    pub fn beta(self, alpha: f64) -> f64 {
        let [a, b] = [0, 1].map(|which| self.with(which).log_gamma(alpha));
        1.0 / (1.0 + libm::exp(b - a))
    }

    /// The logarithm of a draw from the gamma distribution, by the method of Marsaglia and Tsang (2000).
    fn log_gamma(self, shape: f64) -> f64 {
        let log_uniform = |index| libm::log(1.0 - f64::from(self.uniform(index)));
        let d = shape + 2.0 / 3.0;
        let accepted = (1..).find_map(|round| {
            let x = f64::from(self.normal(2 * round));
            let root = 1.0 + x / (9.0 * d).sqrt();
            let v = root * root * root;
            (v > 0.0 && log_uniform(2 * round + 1) < 0.5 * x * x + d * (1.0 - v + libm::log(v))).then_some(d * v)
        });
        // That is a draw for `shape + 1`. Logarithms keep a small shape from giving zero.
        libm::log(accepted.expect("most rounds accept")) + (log_uniform(0) / shape).max(f64::MIN)
    }

    pub fn shuffle<T>(self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64, last + 1));
        }
    }

    /// Fills `mask` with 0 at the rate `p`, and elsewhere with the value that keeps the mean at 1.
    #[inline(always)]
    pub fn dropout_mask(self, p: f32, mask: &mut [f32]) {
        for (index, value) in mask.iter_mut().enumerate() {
            *value = self.dropout_factor(p, index as u64);
        }
    }

    /// One element of such a mask.
    #[inline(always)]
    pub fn dropout_factor(self, p: f32, index: u64) -> f32 {
        let kept = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
        if self.uniform(index) < p { 0.0 } else { kept }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean_and_variance(values: &[f32]) -> (f64, f64) {
        let mean = values.iter().map(|&v| f64::from(v)).sum::<f64>() / values.len() as f64;
        (mean, values.iter().map(|&v| (f64::from(v) - mean).powi(2)).sum::<f64>() / values.len() as f64)
    }

    #[test]
    fn the_stream_is_splitmix64() {
        // The widely published outputs of the reference implementation for the seed 1234567.
        let expected = [6457827717110365317, 3203168211198807973, 9817491932198370423];
        assert_eq!([0, 1, 2].map(|index| Key(1234567).bits(index)), expected);
    }

    #[test]
    fn distributions_have_their_moments() {
        let key = Key::new(3, "test");
        let (mean, variance) = mean_and_variance(&(0..100_000).map(|i| key.normal(i)).collect::<Vec<_>>());
        assert!(mean.abs() < 0.01 && (variance - 1.0).abs() < 0.02, "{mean} {variance}");
        let (mean, variance) = mean_and_variance(&(0..100_000).map(|i| key.uniform(i)).collect::<Vec<_>>());
        assert!((mean - 0.5).abs() < 0.005 && (variance - 1.0 / 12.0).abs() < 0.002, "{mean} {variance}");
    }

    #[test]
    fn beta_has_its_moments() {
        for alpha in [1e-3, 0.2, 1.0, 8.0] {
            let draws: Vec<_> = (0..50_000).map(|index| Key::new(1, "test").with(index).beta(alpha) as f32).collect();
            let (mean, variance) = mean_and_variance(&draws);
            let expected = 1.0 / (4.0 * (2.0 * alpha + 1.0));
            assert!(
                (mean - 0.5).abs() < 0.01 && (variance / expected - 1.0).abs() < 0.03,
                "{alpha}: {mean} {variance}"
            );
        }
    }

    #[test]
    fn a_mask_drops_its_share_and_keeps_the_mean() {
        let mut mask = vec![f32::NAN; 100_000];
        Key::new(0, "test").dropout_mask(0.25, &mut mask);
        assert!(mask.iter().all(|&value| value == 0.0 || value == 1.0 / 0.75));
        assert!((mean_and_variance(&mask).0 - 1.0).abs() < 0.01);
        Key::new(0, "test").dropout_mask(1.0, &mut mask);
        assert!(mask.iter().all(|&value| value == 0.0));
    }

    #[test]
    fn every_order_of_three_is_equally_likely() {
        let mut counts = std::collections::HashMap::new();
        for round in 0..6000 {
            let mut items = [0, 1, 2];
            Key::new(0, "test").with(round).shuffle(&mut items);
            *counts.entry(items).or_insert(0) += 1;
        }
        assert_eq!(counts.len(), 6);
        assert!(counts.values().all(|count| (880..1120).contains(count)), "{counts:?}");
    }
}
