//! Writes files for other programs: the ONNX export, folders for `transformers`, TensorBoard's event files and the event log.

pub mod event_log;
pub mod files;
pub mod onnx;
pub mod pdf;
pub mod pytorch;
pub mod tensorboard;
pub mod transformers;
