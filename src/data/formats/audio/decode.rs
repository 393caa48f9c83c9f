//! Decodes a sound file to one channel of floats. The format is known by the contents.

use std::path::Path;

use symphonia::core::errors::Error;
use symphonia::core::formats::TrackType;
use symphonia::core::formats::probe::Hint;
use symphonia::core::io::MediaSourceStream;

use crate::data::formats::guard::guarded;

const RATES: std::ops::RangeInclusive<usize> = 100..=768_000;

/// Returns the mean of the channels for a little more than so many `seconds`, and the rate. An error follows the file's
/// name.
pub fn decode(path: &Path, seconds: f64) -> Result<(Vec<f32>, usize), String> {
    let file = std::fs::File::open(path).map_err(|error| format!("cannot be read: {error}"))?;
    let unknown = |error: Error| format!("is no sound in WAV, FLAC, MP3 or Ogg Vorbis ({error})");
    guarded(|| {
        let stream = MediaSourceStream::new(Box::new(file), Default::default());
        let probed =
            symphonia::default::get_probe().probe(&Hint::new(), stream, Default::default(), Default::default());
        let mut format = probed.map_err(unknown)?;
        let track = format.default_track(TrackType::Audio).ok_or("has no sound")?;
        let parameters = track.codec_params.as_ref().and_then(|own| own.audio()).ok_or("has no sound")?;
        let mut decoder =
            symphonia::default::get_codecs().make_audio_decoder(parameters, &Default::default()).map_err(unknown)?;
        let (track, mut sound, mut rate, mut frames) = (track.id, Vec::new(), None, Vec::<f32>::new());
        while rate.is_none_or(|rate| sound.len() as f64 <= seconds * rate as f64) {
            let packet = match format.next_packet() {
                Ok(Some(packet)) if packet.track_id == track => packet,
                Ok(Some(_)) => continue,
                Ok(None) => break,
                // A recorder that streams its file cannot know the length that it writes in the header.
                Err(Error::IoError(error))
                    if error.kind() == std::io::ErrorKind::UnexpectedEof && is_streamed(path) =>
                {
                    break;
                }
                Err(Error::IoError(_)) => return Err("is cut short".to_string()),
                Err(error) => return Err(format!("is damaged: {error}")),
            };
            let decoded = decoder.decode(&packet).map_err(|error| format!("is damaged: {error}"))?;
            let (own, channels) = (decoded.spec().rate() as usize, decoded.spec().channels().count());
            if *rate.get_or_insert(own) != own || !RATES.contains(&own) || channels == 0 {
                return Err(format!(
                    "has a rate of {own} Hz and {channels} channels, which is no sound or has changed"
                ));
            }
            decoded.copy_to_vec_interleaved(&mut frames);
            sound.extend(frames.chunks_exact(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
        }
        match rate.filter(|_| !sound.is_empty()) {
            Some(_) if sound.iter().any(|value| !(value * value).is_finite()) => {
                Err("has values that are not finite".into())
            }
            Some(rate) => Ok((sound, rate)),
            None => Err("has no samples".into()),
        }
    })
}

/// Tells whether a WAV file claims the largest length that it can, or nearly.
fn is_streamed(path: &Path) -> bool {
    let start = std::fs::File::open(path).and_then(|file| crate::data::files::read_all(std::io::Read::take(file, 8)));
    matches!(start.as_deref(), Ok([b'R', b'I', b'F', b'F', .., 0x7f | 0x80 | 0xff]))
}
