//! Batches, and the preprocessing that turns their samples into a model's inputs: augmentation, mixing, normalisation.
//!
//! A sample's draws are keyed by the seed, the epoch, its position in the split and the step. So they depend neither on
//! the thread that makes it nor on the batch, except that a sample is mixed with the one before it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::data::dataset::normalize::Normalizer;
use crate::data::dataset::prepared::PreparedData;
use crate::data::formats::scale;
use crate::data::split::Split;
use crate::data::transform::{self, Follower, GpuStep, Image, Mix, Picture};
use crate::random::Key;
use crate::spec::{NamedInput, Pipeline, Shape, Transform};

/// Takes a picture through one step.
type Apply = fn(Picture, Transform, Key, bool) -> Picture;

fn only_move(picture: Picture, step: Transform, key: Key, _: bool) -> Picture {
    transform::follow(picture, step, key, Follower::Image { scale: 1 })
}

/// Preprocessing says how the samples of a split become a model's inputs.
pub struct Preprocessing<'a> {
    pub split: &'a Split,
    pub normalizer: &'a Normalizer,
    pub shape: Shape,
    /// These steps follow the dataset's `transform`.
    steps: Vec<Transform>,
    /// Whether the model gets several draws of the steps. The first is the sample that is written.
    pub has_views: bool,
    /// Whether each run of a text starts at a random token.
    shifts: bool,
    key: Key,
    gpu_steps: OnceLock<Option<Vec<GpuStep>>>,
}

/// A batch names its samples by their positions in a split. Their values are made when they are written.
pub struct Batch<'a> {
    pub preprocessing: Arc<Preprocessing<'a>>,
    pub positions: Vec<usize>,
    pub epoch: usize,
    /// This numbers the batch among all of a training.
    pub number: usize,
    /// Each sample has its own share in itself, that of the sample before it, and so on. It is empty without mixing.
    shares: Vec<Vec<f32>>,
}

impl<'a> Preprocessing<'a> {
    pub fn training(data: &'a PreparedData, shape: Shape, augment: &Pipeline, seed: u64) -> Arc<Self> {
        let key = Key::new(seed, "augment");
        let (steps, has_views) = (augment.steps(), augment.views().is_some());
        Arc::new(Self {
            split: &data.train,
            normalizer: &data.normalizer,
            shape,
            steps,
            has_views,
            shifts: data.has_random_offsets,
            key,
            gpu_steps: OnceLock::new(),
        })
    }

    /// Views are drawn in evaluation too, and are the same each time.
    pub fn views(data: &'a PreparedData, shape: Shape, split: &'a Split, augment: &Pipeline) -> Arc<Self> {
        let (steps, key) = (augment.steps(), Key::new(0, "views"));
        Arc::new(Self {
            split,
            normalizer: &data.normalizer,
            shape,
            steps,
            has_views: true,
            shifts: false,
            key,
            gpu_steps: OnceLock::new(),
        })
    }

    pub fn evaluation(data: &'a PreparedData, shape: Shape, split: &'a Split) -> Arc<Self> {
        let steps = data.eval_transform.clone();
        Arc::new(Self {
            split,
            normalizer: &data.normalizer,
            shape,
            steps,
            has_views: false,
            shifts: false,
            key: Key::new(0, ""),
            gpu_steps: OnceLock::new(),
        })
    }

    /// Tells whether a sample is what memory holds of it, normalised.
    pub fn is_plain(&self) -> bool {
        self.steps.is_empty() && !self.shifts && self.split.source().is_plain()
    }

    /// The steps by which a GPU that holds the source can make the samples, if it can. Augmenting there pays only if the
    /// source is so small that the GPU will have room for it, since the data loader then makes nothing ahead.
    pub fn gpu_steps(&self) -> Option<&[GpuStep]> {
        self.gpu_steps.get_or_init(|| self.translate_for_a_gpu()).as_deref()
    }

    fn translate_for_a_gpu(&self) -> Option<Vec<GpuStep>> {
        const MOST_ELEMENTS: usize = 1 << 30;
        if self.is_plain() {
            return Some(Vec::new());
        }
        let source = self.split.source();
        let Shape::Image { height, width, .. } = self.shape else { return None };
        let is_held = source.array_len().is_some_and(|len| len <= MOST_ELEMENTS) && source.inputs.is_empty();
        let steps = self.steps.iter().map(|&step| GpuStep::new(step, [height, width]));
        (is_held && source.shape == self.shape && !self.shifts).then(|| steps.collect()).flatten()
    }

    pub fn moves(&self) -> bool {
        self.steps.iter().any(|step| step.moves())
    }

    pub fn corrupts(&self) -> bool {
        self.steps.iter().any(|step| step.corrupts())
    }

    pub fn mixes(&self) -> usize {
        self.steps.iter().filter(|step| step.mixes()).count()
    }
}

impl<'a> Batch<'a> {
    pub fn new(preprocessing: &Arc<Preprocessing<'a>>, positions: Vec<usize>, epoch: usize) -> Self {
        let mut batch =
            Self { preprocessing: Arc::clone(preprocessing), positions, epoch, number: 0, shares: Vec::new() };
        if preprocessing.mixes() > 0 {
            batch.shares = batch.draw_shares();
        }
        batch
    }

    pub fn numbered(self, number: usize) -> Self {
        Self { number, ..self }
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    fn key(&self, index: usize, step: usize) -> Key {
        self.preprocessing.key.with(self.epoch as u64).with(self.positions[index] as u64).with(step as u64)
    }

    /// Returns the index that is `back` places before another, going round the batch.
    fn before(&self, index: usize, back: usize) -> usize {
        (index + self.len() - back % self.len()) % self.len()
    }

    /// The indices of a range of samples, after those of the samples that its first ones are mixed with.
    #[cfg(feature = "cuda")]
    pub fn with_those_mixed_in(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        (1..=self.preprocessing.mixes()).rev().map(move |back| self.before(range.start, back)).chain(range.clone())
    }

    /// Writes the draws of each of the `steps` in turn, for the samples with these `indices`.
    #[cfg(feature = "cuda")]
    pub fn write_draws(&self, steps: &[GpuStep], indices: &[usize], mut to: &mut [u32]) {
        for (number, step) in steps.iter().enumerate() {
            let own = to.split_off_mut(..step.words(indices.len())).expect("there is room for all steps");
            step.write_draws(indices.iter().map(|&index| self.key(index, number)), own);
        }
    }

    fn draw_shares(&self) -> Vec<Vec<f32>> {
        let mut sizes: Vec<_> =
            self.positions.iter().map(|&position| self.preprocessing.split.size(position)).collect();
        let mut shares = vec![vec![1.0]; self.len()];
        for (number, &step) in self.preprocessing.steps.iter().enumerate() {
            let mixed = |index: usize| {
                let Mix { share, .. } = Mix::draw(step, self.key(index, number), sizes[index])?;
                let (own, other) =
                    (shares[index].iter().chain(&[0.0]), [0.0].iter().chain(&shares[self.before(index, 1)]));
                Some(own.zip(other).map(|(own, other)| share * own + (1.0 - share) * other).collect())
            };
            shares = (0..self.len()).map(mixed).collect::<Option<_>>().unwrap_or(shares);
            sizes.iter_mut().for_each(|size| *size = step.size_after(*size));
        }
        shares
    }

    /// Yields the indices of the samples that one is mixed from, with their shares.
    pub fn parts(&self, index: usize) -> impl Iterator<Item = (usize, f32)> {
        let shares = self.shares.get(index).map_or(&[1.0][..], Vec::as_slice);
        shares.iter().enumerate().map(move |(back, &share)| (self.before(index, back), share))
    }

    /// Returns the index of the sample with the largest share in one.
    pub fn leading(&self, index: usize) -> usize {
        self.parts(index).max_by(|a, b| a.1.total_cmp(&b.1)).map_or(index, |(part, _)| part)
    }

    /// Draws by how many tokens a run of a text starts later. It may only reach into a run of the same split.
    fn shift(&self, index: usize) -> usize {
        let (Preprocessing { split, shape, shifts, .. }, position) = (&*self.preprocessing, self.positions[index]);
        let goes_on = || position + 1 < split.len() && split.member(position + 1) == split.member(position) + 1;
        if *shifts && goes_on() { self.key(index, 0).below(0, shape.elements()) } else { 0 }
    }

    /// Returns a sample's own labels for `count` predictions, where the steps take their pixels. `None` is ignored.
    pub fn labels(&self, head: Option<&str>, index: usize, count: usize) -> Vec<Option<u32>> {
        let (split, position) = (self.preprocessing.split, self.positions[index]);
        match split.mask(head, position) {
            Some(mask) => {
                self.moved(index, mask, Follower::Mask).into_iter().map(|code| (code as u32).checked_sub(1)).collect()
            }
            None => split.classes(head, position, self.shift(index), count).into_iter().map(Some).collect(),
        }
    }

    /// Returns a sample's target that is an image, moved as the sample is. An error is a whole sentence.
    pub fn target_image(&self, head: Option<&str>, index: usize) -> Result<Vec<f32>, String> {
        let (target, follower) =
            self.preprocessing.split.target_image(head, self.positions[index]).expect("it is one")?;
        Ok(self.moved(index, target, follower))
    }

    fn moved(&self, index: usize, target: Picture, follower: Follower) -> Vec<f32> {
        let steps = self.preprocessing.steps.iter().enumerate();
        let follow = |target, (number, &step)| transform::follow(target, step, self.key(index, number), follower);
        steps.fold(target, follow).into_floats().values
    }

    /// Writes some samples. It is inlined, so that it gets the caller's instruction set. An error is a whole sentence.
    #[inline(always)]
    pub fn write(&self, range: Range<usize>, to: &mut [f32]) -> Result<(), String> {
        let Preprocessing { split, normalizer, shape, .. } = &*self.preprocessing;
        if !self.preprocessing.is_plain() {
            return self.write_view(0, range, to);
        }
        for (&position, to) in self.positions[range].iter().zip(to.chunks_exact_mut(shape.elements())) {
            split.source().write(split.member(position) as usize, to);
            normalizer.apply(to);
        }
        Ok(())
    }

    /// Writes the samples as one draw of the steps gives them.
    #[inline(always)]
    pub fn write_view(&self, view: usize, range: Range<usize>, to: &mut [f32]) -> Result<(), String> {
        self.write_pictures(range, to, (transform::apply, view))
    }

    /// Writes a reconstruction's targets: the samples moved and mixed, but without noise, holes or other colours.
    /// Views move in different ways, so their target is the sample as it is.
    pub fn write_uncorrupted(&self, range: Range<usize>, to: &mut [f32]) -> Result<(), String> {
        let apply: Apply = if self.preprocessing.has_views { |picture, _, _, _| picture } else { only_move };
        self.write_pictures(range, to, (apply, 0))
    }

    /// Returns a regression's numbers for each pixel, with each where the steps take its pixel.
    pub fn moved_mask(&self, index: usize, head: Option<&str>) -> Vec<f32> {
        let (split, position) = (self.preprocessing.split, self.positions[index]);
        let ([height, width], targets) = (split.size(position), split.numbers(head, position));
        let values = targets.iter().map(|&value| value as f32).collect();
        self.moved(index, Picture::Floats(Image { height, width, channels: 1, values }), Follower::Mask)
    }

    #[inline(always)]
    fn write_pictures(&self, range: Range<usize>, to: &mut [f32], apply: (Apply, usize)) -> Result<(), String> {
        let Preprocessing { normalizer, shape, .. } = &*self.preprocessing;
        let places = to.chunks_exact_mut(shape.elements());
        // Each mixing step needs what it was given of the sample before.
        let mut given = vec![None; self.preprocessing.steps.len()];
        for back in (1..=self.preprocessing.mixes()).rev() {
            self.picture(self.before(range.start, back), &mut given, apply)?;
        }
        for (index, to) in range.zip(places) {
            match self.picture(index, &mut given, apply)? {
                Picture::Bytes(image) if image.values.len() == to.len() => scale(&image.values, to),
                Picture::Floats(image) if image.values.len() == to.len() => to.copy_from_slice(&image.values),
                other => {
                    let size = other.size();
                    return Err(format!("an image ends up with the size {size:?}, but the model takes {shape}"));
                }
            }
            normalizer.apply(to);
        }
        Ok(())
    }

    fn picture(
        &self,
        index: usize,
        given: &mut [Option<Image<f32>>],
        (apply, view): (Apply, usize),
    ) -> Result<Picture, String> {
        let split = self.preprocessing.split;
        let mut picture = split.picture(self.positions[index])?;
        if let Picture::Floats(Image { values, .. }) = &mut picture {
            if self.preprocessing.shifts {
                split.source().write_shifted(split.member(self.positions[index]) as usize, self.shift(index), values);
            } else if !split.source().inputs.is_empty() {
                self.augment_inputs(index, values);
                return Ok(picture);
            }
        }
        for (number, &step) in self.preprocessing.steps.iter().enumerate() {
            let key = self.key(index, view * self.preprocessing.steps.len() + number);
            picture = match Mix::draw(step, key, picture.size()) {
                None => apply(picture, step, key, split.source().has_pixels()),
                Some(mix) => {
                    let mut own = picture.into_floats();
                    given[number].replace(own.clone()).inspect(|other| mix.apply(&mut own, other));
                    Picture::Floats(own)
                }
            };
        }
        Ok(picture)
    }

    /// Takes each image among a sample's inputs through the steps, with draws of its own.
    fn augment_inputs(&self, index: usize, sample: &mut [f32]) {
        let Preprocessing { split, steps, .. } = &*self.preprocessing;
        for (place, (range, input)) in NamedInput::placed(&split.source().inputs).enumerate() {
            let Shape::Image { channels, height, width } = input.shape else { continue };
            let mut picture =
                Picture::Floats(Image { height, width, channels, values: sample[range.clone()].to_vec() });
            for (number, &step) in steps.iter().enumerate() {
                let key = self.key(index, place * steps.len() + number);
                picture = transform::apply(picture, step, key, split.source().has_pixels());
            }
            sample[range].copy_from_slice(&picture.into_floats().values);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::data::dataset::registry::DatasetRegistry;
    use crate::frontend::testing::trial;

    const SHAPE: [usize; 3] = [3, 12, 12];

    fn with_preprocessing<T>(augment: &str, work: impl FnOnce(&Arc<Preprocessing>) -> T) -> T {
        let trial = trial("identity", &SHAPE, &format!("augment = {augment}, batch = 8"));
        let data = DatasetRegistry::new(&|_| {}, 1).prepare(&trial.data.dataset).unwrap();
        work(&Preprocessing::training(&data, trial.network.input(), &trial.training.augment, 0))
    }

    fn values(batch: &Batch, range: Range<usize>) -> Vec<f32> {
        let mut values = vec![0.0; range.len() * batch.preprocessing.shape.elements()];
        batch.write(range, &mut values).map(|()| values).unwrap()
    }

    #[test]
    fn no_draw_is_shared_by_two_samples_two_epochs_or_two_steps() {
        with_preprocessing("mixup -> gaussian_noise -> gaussian_noise", |preprocessing| {
            let (mut keys, mut shares, mut pictures) = (HashSet::new(), HashSet::new(), HashSet::new());
            for epoch in 0..25 {
                let batch = Batch::new(preprocessing, preprocessing.split.order(Some(0), epoch), epoch);
                keys.extend((0..40).flat_map(|index| [0, 1, 2].map(|step| batch.key(index, step).bits(0))));
                shares.extend(batch.shares.iter().map(|shares| shares[0].to_bits()));
                pictures.insert(bytemuck::cast_vec::<_, u32>(values(&Batch::new(preprocessing, vec![7], epoch), 0..1)));
            }
            assert_eq!((keys.len(), shares.len(), pictures.len()), (25 * 40 * 3, 25 * 40, 25));
        });
    }

    #[test]
    fn a_sample_is_the_same_in_any_batch_and_in_any_part_of_one() {
        let augment = "crop(2) -> flip -> elastic -> color_jitter -> rand_augment -> cutout(4)";
        with_preprocessing(augment, |preprocessing| {
            let alone = values(&Batch::new(preprocessing, vec![9], 1), 0..1);
            assert_eq!(values(&Batch::new(preprocessing, vec![3, 9, 5], 1), 1..2), alone);
        });
        with_preprocessing("flip -> mixup -> crop(2) -> cutmix", |preprocessing| {
            let batch = Batch::new(preprocessing, vec![4, 8, 15, 16, 23], 2);
            let one_by_one = Vec::from_iter((0..5).flat_map(|index| values(&batch, index..index + 1)));
            assert_eq!(values(&batch, 0..5), one_by_one);
        });
    }

    #[test]
    fn targets_are_mixed_in_the_shares_that_the_pixels_are() {
        let plain =
            with_preprocessing("none", |preprocessing| values(&Batch::new(preprocessing, (0..40).collect(), 0), 0..40));
        let len = SHAPE.iter().product::<usize>();
        let mixed = |augment| {
            with_preprocessing(augment, |preprocessing| {
                let batch = Batch::new(preprocessing, vec![4, 8, 15, 16, 23], 0);
                (0..5)
                    .map(|index| {
                        (
                            values(&batch, index..index + 1),
                            Vec::from_iter(batch.parts(index).map(|(part, share)| (batch.positions[part], share))),
                        )
                    })
                    .collect::<Vec<_>>()
            })
        };
        for (sample, parts) in mixed("mixup -> mixup") {
            let expected = |at: usize| parts.iter().map(|&(part, share)| share * plain[part * len + at]).sum::<f32>();
            assert!(parts.len() == 3 && (0..len).all(|at| (sample[at] - expected(at)).abs() < 1e-5));
        }
        for (sample, parts) in mixed("cutmix") {
            let own =
                sample.chunks(3).zip(plain[parts[0].0 * len..].chunks(3)).filter(|(ours, own)| ours == own).count();
            assert!((own as f32 / 144.0 - parts[0].1).abs() < 1e-6);
        }
    }
}
