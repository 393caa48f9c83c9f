//! Which parameters of a graph come from the files of a published model, and which of those a training leaves alone.

use std::collections::HashSet;

use super::{Graph, PublishedPart};
use crate::spec::{Digest, LoraSize, Published, Training, plain_name};

/// A model's body has no use for the tensors of a task's head, nor for buffers that follow from its configuration.
const HEADS: &str = "lm_head cls pooler classifier pre_classifier score qa_outputs multiple_choice_head \
    vocab_transform vocab_layer_norm vocab_projector";
const BUFFERS: &str =
    ".attn.bias .attn.masked_bias position_ids token_type_ids inv_freq num_batches_tracked mask_token";

impl Graph {
    /// Returns the model that a parameter starts from, and its name there.
    pub fn published_source(&self, parameter: usize) -> Option<(&Published, &str)> {
        let part = self.published.iter().find(|part| part.parameters.contains(&parameter))?;
        let name = &self.parameters[parameter].name[part.prefix.len()..];
        (!LoraSize::is_a_matrix(name)).then_some((&part.model, name))
    }

    /// For each parameter, whether it stays as its published model has it. No checkpoint and no result then holds it.
    pub fn borrowed(&self, training: &Training) -> Vec<bool> {
        let is_published = |index| training.start_from.is_none() && self.published_source(index).is_some();
        let mut borrowed = Vec::from_iter((0..self.parameters.len()).map(is_published));
        for node in self.nodes.iter().filter(|node| !node.frozen && training.updates > 0) {
            node.parameters.iter().for_each(|&parameter| borrowed[parameter] = false);
        }
        borrowed
    }

    /// Hashes the files of its published models. One that is absent gets a hash that no stored trial has.
    pub fn published_origin(&self) -> Option<Digest> {
        let of_one = |PublishedPart { model, .. }: &PublishedPart| match model.digest {
            Some(digest) => Digest::of(&(digest, model.image_normalizer())),
            None => Digest::of(&("absent", &model.address)),
        };
        self.published.iter().map(of_one).reduce(Digest::then)
    }

    /// Has a sentence for each parameter of a `part` that its files lack, and for each of their tensors that it lacks.
    pub fn published_mismatches(&self, part: &PublishedPart) -> Vec<String> {
        let Some(files) = part.model.files.as_ref().filter(|_| !part.parameters.is_empty()) else { return Vec::new() };
        let (mut mismatches, mut used) = (Vec::new(), HashSet::new());
        for index in part.parameters.clone() {
            let Some((model, name)) = self.published_source(index) else { continue };
            let mut dims = self.parameters[index].dims.clone();
            if model.is_transposed(name) {
                dims.reverse();
            }
            used.insert(plain_name(name));
            mismatches.extend(match model.tensor(name) {
                None => Some(format!("it has no `{name}`")),
                Some(theirs) if !["F32", "F16", "BF16", "F64"].contains(&&*theirs.dtype) => {
                    Some(format!("`{name}` is of the type {}, but weights are F32, F16, BF16 or F64", theirs.dtype))
                }
                Some(theirs) if theirs.dims != dims => Some(format!("`{name}` is {:?}, and not {dims:?}", theirs.dims)),
                Some(_) => None,
            });
        }
        let is_spare = |name: &str| {
            HEADS.split_whitespace().any(|head| name.split('.').next() == Some(head))
                || BUFFERS.split_whitespace().any(|end| name.ends_with(end))
        };
        let unused = files.tensors.iter().filter(|(name, _)| !used.contains(*name) && !is_spare(name));
        mismatches.extend(unused.map(|(_, tensor)| format!("the model has no place for `{}`", tensor.name)));
        mismatches
    }
}
