//! Makes up the small data files that the specs of `exp new` read. They also show how such files are laid out.

use std::f64::consts::TAU;

use indexmap::IndexSet;

use crate::random::Key;

/// A path relative to the spec, and the file's bytes.
pub type ExampleFile = (String, Vec<u8>);

/// Returns a source of numbers from 0 to 1, which are the same each time.
fn draws() -> impl FnMut() -> f64 {
    let (key, mut count) = (Key::new(0, "examples"), 0);
    move || {
        count += 1;
        (key.bits(count) % 1_000_000) as f64 / 1e6
    }
}

fn pick<'a>(choices: &[&'a str], draw: f64) -> &'a str {
    choices[(draw * choices.len() as f64) as usize]
}

/// Customers who tend to leave if they are new, pay much and often call for help, unless they have a contract.
pub fn customers() -> ExampleFile {
    let (mut text, mut draw) = (String::from("months,monthly_bill,calls,contract,left\n"), draws());
    for _ in 0..1500 {
        let (months, bill, calls) = ((60.0 * draw()).ceil(), 20.0 + 80.0 * draw(), (8.0 * draw() * draw()).floor());
        let contract = pick(&["monthly", "monthly", "yearly"], draw());
        let bond = months / 30.0 + if contract == "yearly" { 1.0 } else { 0.0 };
        let leaves = bill / 60.0 + calls / 4.0 + 0.5 * (draw() - 0.5) > bond;
        text += &format!("{months},{bill:.2},{calls},{contract},{}\n", if leaves { "yes" } else { "no" });
    }
    ("example-customers.csv".into(), text.into())
}

/// Two months of hours, with a load that follows the day and the temperature.
pub fn series() -> ExampleFile {
    let (mut text, mut draw, mut weather) = (String::from("time,temperature,load\n"), draws(), 0.0);
    for hour in 0..62 * 24 {
        weather = 0.98 * weather + draw() - 0.5;
        let daylight = -(TAU * f64::from(hour) / 24.0).cos();
        let temperature = 20.0 + 5.0 * daylight + weather;
        let load = 40.0 + 10.0 * daylight + 2.0 * temperature + 2.0 * draw();
        let (month, day) = (7 + hour / 24 / 31, 1 + hour / 24 % 31);
        text += &format!("2024-{month:02}-{day:02} {:02}:00,{temperature:.1},{load:.1}\n", hour % 24);
    }
    ("example-series.csv".into(), text.into())
}

/// Users who like or dislike items by one hidden taste, and who mostly say so.
pub fn ratings() -> ExampleFile {
    let (mut text, mut draw) = (String::from("user,item,price,review,stars\n"), draws());
    let tastes = Vec::from_iter((0..100).map(|_| 2.0 * draw() - 1.0));
    for _ in 0..2000 {
        let (user, item, price) = ((draw() * 60.0) as usize, (draw() * 40.0) as usize, 5.0 + 20.0 * draw());
        let stars = 3.3 + 1.5 * tastes[user] * tastes[60 + item] - 0.02 * price + 0.4 * (draw() - 0.5);
        let is_pleased = stars + 2.0 * (draw() - 0.5) > 3.0;
        let words = if is_pleased { ["works well", "would buy again"] } else { ["broke soon", "not worth it"] };
        text += &format!("u{user},i{item},{price:.2},{},{stars:.1}\n", pick(&words, draw()));
    }
    ("example-ratings.csv".into(), text.into())
}

/// Sentences that name days and places.
pub fn tags() -> ExampleFile {
    let (mut sentences, mut draw) = (IndexSet::new(), draws());
    let places = ["Oslo", "Lima", "New York", "Hong Kong", "Cairo", "Cape Town", "Buenos Aires", "Delhi"];
    let days = ["Monday", "next Friday", "Sunday", "last Tuesday", "New Year"];
    for _ in 0..300 {
        let parts = [
            (pick(&["we went", "they fly", "the train runs", "a ship sailed"], draw()), ""),
            ("from", ""),
            (pick(&places, draw()), "PLACE"),
            (pick(&["to", "towards"], draw()), ""),
            (pick(&places, draw()), "PLACE"),
            (pick(&["before", "after"], draw()), ""),
            (pick(&days, draw()), "DATE"),
        ];
        let mut text = String::new();
        for (words, kind) in parts {
            for (at, word) in words.split(' ').enumerate() {
                let start = if kind.is_empty() {
                    "O"
                } else if at == 0 {
                    "B-"
                } else {
                    "I-"
                };
                text += &format!("{word}\t{start}{kind}\n");
            }
        }
        sentences.insert(text);
    }
    ("example-tags.conll".into(), Vec::from_iter(sentences).join("\n").into())
}

/// Noisy tones that fall, stay or rise, as WAV files in a folder for each class.
pub fn sounds() -> Vec<ExampleFile> {
    const RATE: u32 = 8000;
    let (mut files, mut draw) = (Vec::new(), draws());
    for (class, slope) in [("falling", -1000.0), ("steady", 0.0), ("rising", 1000.0)] {
        for number in 0..30 {
            let pitch = 1200.0 + 400.0 * draw();
            let sample = |at: u32| {
                let time = f64::from(at) / f64::from(RATE);
                let value = (TAU * time * (pitch + slope * time)).sin() + 0.2 * (draw() - 0.5);
                ((value * 12_000.0) as i16).to_le_bytes()
            };
            let samples = Vec::from_iter((0..RATE / 2).flat_map(sample));
            files.push((format!("example-sounds/{class}/{number}.wav"), wav(&samples, RATE)));
        }
    }
    files
}

/// Puts the header of one channel of 16 bits before the `samples`.
fn wav(samples: &[u8], rate: u32) -> Vec<u8> {
    let [size, whole] = [0, 36].map(|header| (header + samples.len() as u32).to_le_bytes());
    let format = [[16, 0, 0, 0], [1, 0, 1, 0], rate.to_le_bytes(), (2 * rate).to_le_bytes(), [2, 0, 16, 0]].concat();
    [b"RIFF", &whole[..], b"WAVEfmt ", &format, b"data", &size, samples].concat()
}
