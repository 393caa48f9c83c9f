//! The preprocessing of tabular data as ONNX operators: from a row's raw numbers to the sample that a model reads.

use serde_json::Value;

use super::proto::{Attribute, DOUBLE, FLOAT, ValueInfo};
use super::writer::OnnxWriter;
use crate::spec::Shape;

/// Declares the `input`, and returns the sample. Each column's offset is subtracted. A number that is missing, or was
/// constant in training, becomes its column's `fill`. Indicators of missing numbers follow the columns.
/// A window has so many `rows`.
pub fn row(writer: &mut OnnxWriter, input: &str, columns: &[Value], rows: Option<usize>) -> String {
    let width = |column: &Value| column["values"].as_array().map_or(1, Vec::len);
    let of_values = Vec::from_iter(columns.iter().flat_map(|column| std::iter::repeat_n(column, width(column))));
    let each = |of: fn(&Value) -> f64| Vec::from_iter(of_values.iter().map(|column| of(column) as f32));
    let to_floats = || [Attribute::int("to", FLOAT as usize)];

    // A column has an offset because `f32` would blur it, so that is subtracted from doubles.
    let offsets = Vec::from_iter(of_values.iter().map(|column| column["offset"].as_f64().unwrap_or(0.0)));
    let has_offsets = offsets.iter().any(|&offset| offset != 0.0);
    writer.graph.input.push(ValueInfo::batch(
        input,
        if has_offsets { DOUBLE } else { FLOAT },
        &Vec::from_iter(rows.into_iter().chain([of_values.len()])),
    ));
    let mut numbers = input.to_string();
    if has_offsets {
        let offsets = writer.doubles(&offsets);
        let shifted = writer.op("Sub", &[input, &offsets]);
        numbers = writer.op_with("Cast", &[&shifted], to_floats());
    }

    let varying = each(|column| if column["constant"] == true { f64::NAN } else { 1.0 });
    let varying = writer.with_channels("Mul", &numbers, Shape::Vector(of_values.len()), &varying);
    let fill = each(|column| column["fill"].as_f64().unwrap_or(f64::from(column["constant"] == true)));
    let (is_filled, fill) = (writer.op("IsNaN", &[&varying]), writer.floats(&[fill.len()], &fill));
    let filled = writer.op("Where", &[&is_filled, &fill, &varying]);

    let marked = Vec::from_iter((0..of_values.len()).filter(|&at| of_values[at]["marked"] == true));
    if marked.is_empty() {
        return filled;
    }
    let (marked, across) = (writer.ints(&marked), || [Attribute::int("axis", 1 + usize::from(rows.is_some()))]);
    let marked = writer.op_with("Gather", &[&numbers, &marked], across());
    let is_missing = writer.op("IsNaN", &[&marked]);
    let indicators = writer.op_with("Cast", &[&is_missing], to_floats());
    writer.op_with("Concat", &[&filled, &indicators], across())
}
