//! What is to be trained, where, and on which batches.

use std::sync::Arc;

use super::alarm::Alarm;
use crate::backend::error::RunResult;
use crate::data::{self, Batch, MicroBatch, PreparedData, Preprocessing, Split};
use crate::ir::model::Graph;
use crate::ir::program::Parallelism;
use crate::metrics::supervision::Supervision;
use crate::spec::{Device, Machine, Place, Training};
use crate::transport::Session;

/// All that the threads of one job share: the model, its settings, its data and its devices.
#[derive(Clone, Copy)]
pub struct TrainingSetup<'a> {
    pub machine: &'a Machine,
    /// If the place has several devices, each has already been given its threads or its GPU.
    pub place: &'a Place,
    /// For each device, the cores that its threads are pinned to. The list is empty if they are not pinned.
    pub cores: &'a [Vec<usize>],
    /// For each layer, the part of a model-parallel pipeline that it belongs to.
    pub cut: &'a Arc<[usize]>,
    /// See [`Parallelism::recomputed`].
    pub recomputed: usize,
    pub graph: &'a Graph,
    pub training: &'a Training,
    pub data: &'a PreparedData,
    pub supervisions: &'a [Supervision<'a>],
    pub alarm: &'a Alarm,
    /// The session with the other nodes, if the place has several.
    pub session: Option<Session<'a>>,
}

impl<'a> TrainingSetup<'a> {
    pub fn parallelism(self) -> Parallelism {
        Parallelism::on(self.machine, self.place, self.training)
            .cut_at(Arc::clone(self.cut))
            .recomputing(self.recomputed)
    }

    pub fn preprocessing(self) -> Arc<Preprocessing<'a>> {
        Preprocessing::training(self.data, self.graph.input(), &self.training.augment, self.training.seed)
    }

    /// The preprocessing for evaluating the split `name`. The training split gets the augmentation of the first epoch.
    pub fn preprocessing_to_evaluate(self, name: &str, split: &'a Split) -> Arc<Preprocessing<'a>> {
        match name {
            "train" => self.preprocessing(),
            _ if self.training.augment.views().is_some() => {
                Preprocessing::views(self.data, self.graph.input(), split, &self.training.augment)
            }
            _ => Preprocessing::evaluation(self.data, self.graph.input(), split),
        }
    }

    /// Finds the split that another node has named.
    pub fn split(self, name: &str) -> (&'static str, &'a Split) {
        self.data.splits().find(|(own, _)| *own == name).expect("all nodes have the same data")
    }

    /// Makes a batch of the training split from its number, which counts through the epochs.
    pub fn batcher(self) -> impl FnMut(usize) -> Batch<'a> + Send {
        let (recipe, &Training { batch, samples, shuffle, seed, .. }) = (self.preprocessing(), self.training);
        let (per_epoch, mut order) = (self.training.updates_per_epoch(), None);
        move |number| {
            let (epoch, start) = (number / per_epoch, number % per_epoch * batch);
            order.take_if(|(own, _)| *own != epoch);
            let (_, order) = order.get_or_insert_with(|| (epoch, recipe.split.order(shuffle.then_some(seed), epoch)));
            Batch::new(&recipe, order[start..samples.min(start + batch)].to_vec(), epoch).numbered(number)
        }
    }

    pub fn batches(self, numbers: impl Iterator<Item = usize> + Send) -> impl Iterator<Item = Batch<'a>> + Send {
        numbers.map(self.batcher())
    }

    /// Runs the data loader, which gives `consume` the micro-batches of `batches`. These must all follow `recipe`.
    pub fn with_data_loader<T>(
        self,
        recipe: &Preprocessing,
        batches: impl Iterator<Item = Batch<'a>> + Send,
        consume: impl FnOnce(&mut dyn Iterator<Item = MicroBatch<'a>>) -> RunResult<T>,
    ) -> RunResult<T> {
        // Loader threads would only take turns with our CPU kernels, unless they wait for files.
        let is_on_cpu = self.place.devices.iter().all(|device| device.has_our_cpu_kernels());
        let is_made_on_gpus =
            self.place.devices.iter().all(Device::has_our_cuda_kernels) && recipe.gpu_steps().is_some();
        let pays = if is_on_cpu { recipe.split.source().is_in_files() } else { !recipe.is_plain() && !is_made_on_gpus };
        let (len, ahead) = (self.training.micro_batch, self.place.micro_batches_ahead(self.training));
        let pool = (pays && ahead > 0).then_some((&*self.data.pool, ahead));
        let (parallelism, node) = (self.parallelism(), self.session.map_or(0, Session::node));
        let count = parallelism.replicas().div_ceil(self.place.nodes);
        let wanted = move |micro_batch| parallelism.spans(micro_batch, node * count, count);
        // The loader joins its thread, which may wait for buffers that workers hold, so an error aborts them first.
        let consume =
            |micro_batches: &mut dyn Iterator<Item = MicroBatch<'a>>| self.alarm.guard(0, || consume(micro_batches));
        data::with_data_loader(batches.flat_map(move |batch| MicroBatch::all(batch, len)), pool, wanted, consume)
    }
}
