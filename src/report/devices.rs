//! The output of `exp devices`: the CPU and the GPUs that a trial can be placed on.

use serde_json::json;

use super::document::Document;
use super::table::{Cell, TableRow, TextTable};
use crate::diagnostic::bytes;
use crate::spec::{Device, DeviceKind, Machine};

pub fn devices(machine: &Machine) -> Document {
    let cpu = ("cpu".to_string(), Ok((machine.describe(&Device::default()), machine.memory)));
    let gpus = [DeviceKind::Cuda, DeviceKind::Wgpu].into_iter().flat_map(|kind| match machine.gpus(kind) {
        Ok(gpus) => (gpus.iter().enumerate())
            .map(|(index, gpu)| (format!("{}({index})", kind.name()), Ok((gpu.model.clone(), gpu.memory))))
            .collect(),
        Err(lack) => vec![(kind.name().to_string(), Err(lack.describe(kind)))],
    });
    let (mut objects, mut table) = (Vec::new(), TextTable::default());
    for (place, found) in [cpu].into_iter().chain(gpus) {
        let (available, (description, memory)) = (found.is_ok(), found.unwrap_or_else(|why| (why, None)));
        objects.push(
            json!({ "place": place, "available": available, "description": description, "memory_bytes": memory }),
        );
        table.rows.push(
            TableRow::default()
                .with("place", Cell::new(place))
                .with("available", Cell::yes_or_no(available))
                .with("memory_bytes", Cell::shown_as(memory, memory.map_or("-".into(), bytes)))
                .with("description", Cell::new(description)),
        );
    }
    Document::new(objects, [table])
}
