//! The attributes of the exported `nn.Module`: its layers, parameters and buffers.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::syntax::{identifier, list, string};
use crate::export::transformers::NamedTensors;
use crate::ir::model::Graph;
use crate::spec::Training;

/// What `__init__` declares so far.
pub struct TorchModule<'g> {
    graph: &'g Graph,
    lines: Vec<String>,
    names: HashSet<String>,
    /// The attribute of each layer, by its constructor and its parameters.
    layers: HashMap<(String, Vec<usize>), String>,
    /// The first expression for each parameter.
    pub places: IndexMap<usize, String>,
    /// Each key of the `state_dict` that is a parameter of the graph. One that is tied has several.
    pub keys: Vec<(String, usize)>,
    /// The other keys, with their shapes and values.
    pub buffers: NamedTensors,
}

impl<'g> TorchModule<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        let (lines, names, layers, places, keys, buffers) = Default::default();
        Self { graph, lines, names, layers, places, keys, buffers }
    }

    /// The `kind` comes first, so that no name is a keyword or an attribute that every module has.
    fn new_name(&mut self, kind: &str, path: &str) -> String {
        let name = format!("{kind}_{}", identifier(path));
        let mut all = std::iter::once(name.clone()).chain((2..).map(|count| format!("{name}_{count}")));
        all.find(|name| self.names.insert(name.clone())).expect("one is free")
    }

    /// Returns the layer that a `constructor` makes, whose tensors with these `names` are the `parameters`.
    pub fn layer(&mut self, kind: &str, constructor: String, parameters: &[usize], names: &[&str]) -> String {
        let key = (constructor, parameters.to_vec());
        if let Some(known) = self.layers.get(&key) {
            return known.clone();
        }
        let path = &self.graph.parameters[parameters[0]].name;
        let name = self.new_name(kind, path.strip_suffix(names[0]).unwrap_or(path).trim_end_matches(['.', '_']));
        self.lines.push(format!("self.{name} = {}", key.0));
        for (&parameter, own) in parameters.iter().zip(names) {
            let place = format!("self.{name}.{own}");
            let first = self.places.entry(parameter).or_insert(place.clone());
            self.lines.extend((*first != place).then(|| format!("{place} = {first}")));
            self.keys.push((format!("{name}.{own}"), parameter));
        }
        self.layers.entry(key).or_insert(format!("self.{name}")).clone()
    }

    /// Returns a parameter that tensor code reads, or that has no layer in PyTorch.
    pub fn parameter(&mut self, index: usize) -> String {
        if !self.places.contains_key(&index) {
            let own = &self.graph.parameters[index];
            let (name, zeros) = (self.new_name("weight", &own.name), format!("torch.zeros({})", list(&own.dims)));
            self.lines.push(match own.trainable {
                true => format!("self.{name} = nn.Parameter({zeros})"),
                false => format!("self.register_buffer({}, {zeros})", string(&name)),
            });
            self.places.insert(index, format!("self.{name}"));
            self.keys.push((name, index));
        }
        self.places[&index].clone()
    }

    /// Returns a buffer with these `values`, which go into the file of weights.
    pub fn buffer(&mut self, kind: &str, path: &str, dims: Vec<usize>, values: Vec<f32>) -> String {
        let name = self.new_name(kind, path);
        self.lines.push(format!("self.register_buffer({}, torch.zeros({}))", string(&name), list(&dims)));
        self.buffers.insert(name.clone(), (dims, values));
        format!("self.{name}")
    }

    /// Returns the lines of `__init__`.
    pub fn declarations(&self, training: &Training) -> Vec<String> {
        let (tunings, parameters) = (self.graph.tunings(training), &self.graph.parameters);
        let frozen = self.places.iter().filter(|&(&index, _)| parameters[index].trainable && tunings[index].is_none());
        self.lines.iter().cloned().chain(frozen.map(|(_, place)| format!("{place}.requires_grad_(False)"))).collect()
    }
}
