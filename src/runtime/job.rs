//! What is to be trained, where, and on which batches.

use std::sync::Arc;

use super::fault::Alarm;
use super::goal::Goal;
use crate::comm::Session;
use crate::data::{self, Batch, Piece, Prepared, Recipe, Split};
use crate::graph::Graph;
use crate::program::Division;
use crate::spec::{DeviceKind, Machine, Place, Training};

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub machine: &'a Machine,
    /// Where it has several devices, each has been given its threads or its GPU.
    pub place: &'a Place,
    /// For each device, the cores that its threads are held to, or none.
    pub cores: &'a [Vec<usize>],
    /// For each layer, its part.
    pub cut: &'a Arc<[usize]>,
    pub graph: &'a Graph,
    pub training: &'a Training,
    pub data: &'a Prepared,
    pub alarm: &'a Alarm,
    /// With the other nodes, if the place has several.
    pub session: Option<Session<'a>>,
}

impl<'a> Job<'a> {
    pub(super) fn goals(self) -> Vec<Goal<'a>> {
        Goal::all(self.graph, &self.training.objectives, self.data)
    }

    pub(super) fn division(self) -> Division {
        Division::new(self.place, self.training).cut_at(Arc::clone(self.cut))
    }

    pub(super) fn recipe(self) -> Arc<Recipe<'a>> {
        Recipe::training(self.data, self.graph.input(), self.training.augment.steps(), self.training.seed)
    }

    /// `name` is that of the split. The training split gets the augmentation of the first epoch.
    pub(super) fn recipe_to_evaluate(self, name: &str, split: &'a Split) -> Arc<Recipe<'a>> {
        if name == "train" { self.recipe() } else { Recipe::evaluation(self.data, self.graph.input(), split) }
    }

    /// By its name on another node.
    pub(super) fn split(self, name: &str) -> (&'static str, &'a Split) {
        self.data.splits().find(|(own, _)| *own == name).expect("all nodes have the same data")
    }

    /// Makes a batch of the training split from its number, which counts through the epochs.
    pub(super) fn batcher(self) -> impl FnMut(usize) -> Batch<'a> + Send {
        let (recipe, &Training { batch, samples, shuffle, seed, .. }) = (self.recipe(), self.training);
        let (per_epoch, mut order) = (self.training.updates_per_epoch(), None);
        move |number| {
            let (epoch, start) = (number / per_epoch, number % per_epoch * batch);
            order.take_if(|(own, _)| *own != epoch);
            let (_, order) = order.get_or_insert_with(|| (epoch, recipe.split.order(shuffle.then_some(seed), epoch)));
            Batch::new(&recipe, order[start..samples.min(start + batch)].to_vec(), epoch).numbered(number)
        }
    }

    pub(super) fn batches(self, numbers: impl Iterator<Item = usize> + Send) -> impl Iterator<Item = Batch<'a>> + Send {
        numbers.map(self.batcher())
    }

    /// Gives `consume` the pieces of `batches`, which all follow `recipe`.
    pub(super) fn supply<T>(
        self,
        recipe: &Recipe,
        batches: impl Iterator<Item = Batch<'a>> + Send,
        consume: impl FnOnce(&mut dyn Iterator<Item = Piece<'a>>) -> T,
    ) -> T {
        // Beside our own kernels, threads that make samples would only take turns with them, unless they wait for files.
        let is_tuned =
            self.place.devices.iter().all(|device| matches!(device.kind, DeviceKind::Auto | DeviceKind::Cpu));
        let pays = if is_tuned { recipe.split.source().is_in_files() } else { !recipe.is_plain() };
        let (len, ahead) = (self.training.piece, self.place.pieces_ahead(self.training));
        let pool = (pays && ahead > 0).then_some((&*self.data.pool, ahead));
        let (division, node) = (self.division(), self.session.map_or(0, Session::node));
        let count = division.replicas().div_ceil(self.place.nodes);
        let wanted = move |piece| division.spans(piece, node * count, count);
        data::supply(batches.flat_map(move |batch| Piece::all(batch, len)), pool, wanted, consume)
    }
}
