//! Writes files for other programs: the ONNX export, TensorBoard's event files and the event log.

pub mod event_log;
pub mod files;
pub mod onnx;
pub mod tensorboard;
