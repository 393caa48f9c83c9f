//! Encodes the records of TensorBoard's event files. Field numbers follow its `event.proto` and `summary.proto`.

use prost::Message;

#[derive(Message)]
struct EventProto {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<SummaryProto>,
}

#[derive(Message)]
struct SummaryProto {
    #[prost(message, required, tag = 1)]
    value: ScalarProto,
}

#[derive(Message)]
struct ScalarProto {
    #[prost(string, tag = 1)]
    tag: String,
    #[prost(float, required, tag = 2)]
    simple_value: f32,
}

/// Frames an event as a TFRecord: its length and its bytes, each with a masked CRC-32C.
fn record(event: EventProto) -> Vec<u8> {
    let bytes = event.encode_to_vec();
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (bytes.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &bytes, &checksum(&bytes)].concat()
}

/// Returns the first record of a file. `wall_time` is in seconds since 1970.
pub fn start(wall_time: f64) -> Vec<u8> {
    record(EventProto { wall_time, file_version: Some("brain.Event:2".into()), ..EventProto::default() })
}

pub fn scalar(wall_time: f64, step: usize, tag: String, simple_value: f32) -> Vec<u8> {
    let summary = Some(SummaryProto { value: ScalarProto { tag, simple_value } });
    record(EventProto { wall_time, step: step as i64, file_version: None, summary })
}
