//! The one use of serde_yaml, which is archived upstream and may have to be replaced.

pub fn write(data: &serde_json::Value) -> String {
    serde_yaml::to_string(data).expect("whatever JSON holds, YAML can")
}
