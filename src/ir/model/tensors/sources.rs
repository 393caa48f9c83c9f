//! Tensors that are computed from no other: constants, draws, the step's variables and what is fed from outside.

use crate::ir::model::{
    Draw, Element, Fed, GraphBuilder, NodeOp, Primitive, StepVariable, TensorType, Varies, WHOLE_BATCH, Wire,
};
use crate::spec::{NamedInput, Shape};

impl GraphBuilder {
    pub fn scalar(&mut self, value: f64, element: Element) -> Wire {
        let tensor = TensorType { range: [value; 2], ..TensorType::new(Vec::new(), element, Varies::Never) };
        self.primitive(Primitive::Number(value), &[], tensor)
    }

    pub fn float(&mut self, value: f64) -> Wire {
        self.scalar(value, Element::Float)
    }

    pub fn int(&mut self, value: i64) -> Wire {
        self.scalar(value as f64, Element::Int)
    }

    /// The value of a tensor that is one constant number.
    pub fn number_in(&self, x: Wire) -> Option<f64> {
        if let NodeOp::Primitive(Primitive::Number(value)) = self.nodes[x.0].op { Some(value) } else { None }
    }

    pub fn variable_in(&self, x: Wire) -> Option<StepVariable> {
        if let NodeOp::Primitive(Primitive::Variable(variable)) = self.nodes[x.0].op { Some(variable) } else { None }
    }

    pub fn literal(&mut self, dims: Vec<usize>, element: Element, values: Vec<f32>) -> Wire {
        let range = [f32::min, f32::max].map(|extreme| values.iter().copied().reduce(extreme).unwrap_or(0.0).into());
        let tensor = TensorType { range, ..TensorType::new(dims, element, Varies::Never) };
        self.primitive(Primitive::Literal(values.into()), &[], tensor)
    }

    pub fn arange(&mut self, count: usize) -> Wire {
        let tensor = match count {
            WHOLE_BATCH => TensorType::new(vec![count], Element::Int, Varies::ByStep),
            _ => TensorType::ids(vec![count], count, Varies::Never),
        };
        self.primitive(Primitive::Arange, &[], tensor)
    }

    /// The position of each entry along one `axis` of `x`, in a shape that broadcasts against `x`.
    pub fn positions(&mut self, x: Wire, axis: usize) -> Wire {
        let mut dims = vec![1; self.dims(x).len()];
        dims[axis] = self.dims(x)[axis];
        let positions = self.arange(dims[axis]);
        self.reshape(positions, dims)
    }

    /// The number of entries along an axis of this size.
    pub fn count(&mut self, size: usize) -> Wire {
        if size == WHOLE_BATCH { self.variable(StepVariable::BatchSize) } else { self.int(size as i64) }
    }

    pub fn variable(&mut self, variable: StepVariable) -> Wire {
        let (element, varies) = match variable {
            StepVariable::Training(_) => (Element::Bool, Varies::ByStep),
            StepVariable::BatchSize | StepVariable::Updates => (Element::Int, Varies::ByStep),
            StepVariable::SampleIndex => (Element::Int, Varies::BySample),
            StepVariable::LearningRate => (Element::Float, Varies::ByStep),
        };
        self.primitive(Primitive::Variable(variable), &[], TensorType::new(Vec::new(), element, varies))
    }

    pub fn fed(&mut self, fed: Fed, tensor: TensorType) -> Wire {
        self.primitive(Primitive::Fed(fed), &[], tensor)
    }

    /// Cuts the vector of a sample into its named inputs.
    pub fn split_inputs(&mut self, sample: Wire, inputs: &[NamedInput]) -> Vec<Wire> {
        let split = |(range, input): (std::ops::Range<usize>, &NamedInput)| {
            let values = self.narrow(sample, 0, range.start, range.len());
            match input.shape {
                Shape::Image { channels, height, width } => {
                    let pixels = self.reshape(values, vec![height, width, channels]);
                    let planes = self.permute(pixels, vec![2, 0, 1]);
                    self.retyped(planes, |own| own.is_image = true)
                }
                Shape::Tokens { vocabulary, .. } => {
                    let ids =
                        self.retyped(values, |own| *own = TensorType::ids(input.dims(), vocabulary, Varies::BySample));
                    if input.is_one_id { ids } else { self.mark_padding(ids, 0) }
                }
                _ => self.reshape(values, input.dims()),
            }
        };
        let wires = NamedInput::placed(inputs).map(split).collect();
        self.close("inputs", String::new(), sample);
        wires
    }

    pub fn draw(&mut self, draw: Draw, path: String, dims: Vec<usize>, varies: Varies) -> Wire {
        self.primitive(Primitive::Draw(draw, path), &[], TensorType::new(dims, Element::Float, varies))
    }

    /// Reads the parameter with this index.
    pub fn weight(&mut self, parameter: usize, frozen: bool) -> Wire {
        let tensor = TensorType::new(self.parameters[parameter].dims.clone(), Element::Float, Varies::ByStep);
        let weight = self.primitive(Primitive::Weight, &[], tensor);
        (self.nodes[weight.0].parameters, self.nodes[weight.0].frozen) = (vec![parameter], frozen);
        weight
    }

    /// Stacks the tensors of all samples of the batch. Their padding becomes zeros.
    pub fn whole_batch(&mut self, x: Wire) -> Wire {
        let x = self.without_padding(x);
        let x = self.for_each_sample(x);
        let TensorType { dims, element, range, .. } = self.tensor(x);
        let stacked = TensorType::new([&[WHOLE_BATCH], &dims[..]].concat(), *element, Varies::ByStep);
        self.primitive(Primitive::WholeBatch, &[x], TensorType { range: *range, ..stacked })
    }
}
