//! What a trial can be placed on.

use serde_json::json;

use super::{Cell, Document, Line, Table};
use crate::diagnostic::bytes;
use crate::spec::{Device, DeviceKind, Machine};

pub fn devices(machine: &Machine) -> Document {
    let processor = ("cpu".to_string(), Ok((machine.describe(&Device::default()), machine.memory)));
    let gpus = [DeviceKind::Cuda, DeviceKind::Wgpu].into_iter().flat_map(|kind| match machine.gpus(kind) {
        Ok(gpus) => (gpus.iter().enumerate())
            .map(|(index, gpu)| (format!("{}({index})", kind.name()), Ok((gpu.model.clone(), gpu.memory))))
            .collect(),
        Err(lack) => vec![(kind.name().to_string(), Err(lack.describe(kind)))],
    });
    let (mut objects, mut table) = (Vec::new(), Table::default());
    for (place, found) in [processor].into_iter().chain(gpus) {
        let (available, (description, memory)) = (found.is_ok(), found.unwrap_or_else(|why| (why, None)));
        objects.push(
            json!({ "place": place, "available": available, "description": description, "memory_bytes": memory }),
        );
        table.lines.push(
            Line::default()
                .with("place", Cell::new(place))
                .with("available", Cell::shown_as(available, if available { "yes" } else { "no" }))
                .with("memory_bytes", Cell::shown_as(memory, memory.map_or("-".into(), bytes)))
                .with("description", Cell::new(description)),
        );
    }
    Document { data: objects.into(), tables: vec![table] }
}
