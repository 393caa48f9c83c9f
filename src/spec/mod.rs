//! Plain typed settings: what a spec means once the front end has resolved its names and evaluated it.

mod clip;
mod cluster;
mod conv_methods;
mod dataset;
mod digest;
mod encoding;
mod geometry;
mod inputs;
mod isa;
mod layer;
pub mod legend;
mod located;
mod machine;
mod metric;
mod objective;
mod optimizer;
mod per_head;
mod place;
mod pretrained;
mod published;
mod schedule;
mod search;
mod shape;
mod source;
mod task;
mod training;
mod transform;
mod trial;

pub use clip::{Clip, LogMel};
pub use cluster::{Interconnect, SlurmOptions};
pub use dataset::{
    Cache, Columns, Dataset, Declared, Description, Duplicates, Example, GroupBy, Holdout, Normalize, SeriesWindow,
    SimilarLabels,
};
pub use digest::Digest;
pub use encoding::{Encode, Encoded};
pub(crate) use encoding::{encode_records, encode_words};
pub use geometry::{Attention, Convolution, Power, Recurrence, Window};
pub use inputs::{InputColumns, NamedInput};
pub use isa::Isa;
pub use layer::{Activation, Conv, Init, Join, Layer, Padding, PoolKind, RnnCell};
pub use legend::Legend;
pub use located::Located;
pub use machine::{Gpu, GpuUnavailable, Gpus, Machine};
pub use metric::{ClassScore, Metric, Positive};
pub use objective::{Loss, MetricChoices, Objective, VERSION};
pub use optimizer::{Optimizer, ParamGroup, Rule, Selector, Tuning, Update};
pub use per_head::PerHead;
pub use place::{Device, DeviceKind, FLOPS_THAT_SHARE_A_GPU, MOST_TRIALS_ON_A_GPU, Place, ServerOptions};
pub use pretrained::{Family, Pretrained, PretrainedTensor};
pub use published::{Lora, LoraSize, Published, PublishedFiles, PublishedTensor, plain_name, without_wrappers};
pub use schedule::{CYCLE_END, CYCLE_START, Curve, Period, Schedule};
pub use search::{AxisQuery, Choices, Chooser, Patience, Search, Select, Stop};
pub use shape::{MAX_CUDA_ELEMENTS, MAX_ELEMENTS, Shape};
pub use source::{
    Checksum, DataFile, DataSource, HubSplit, ListOptions, PairedFiles, SourceFile, TableFormat, TableOptions,
    TextEncoding, encoding_named,
};
pub use task::{SPLITS, Target, Task};
pub use training::{Precision, Start, Training};
pub use transform::{Border, Pipeline, Transform};
pub use trial::{Axes, Data, Experiment, Trial, describe_axes, describe_value};
