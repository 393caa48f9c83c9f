//! Reads and writes weights as safetensors, under our own tensor names and those of timm, torchvision and Hugging Face.

mod architecture;
mod families;
mod file;
pub mod pretrained;
pub mod published;

pub use file::{from_safetensors, legend, to_safetensors};
