//! Writes the masks and the images that `exp predict` gives as PNG files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::data::{self, Input};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Answer, Head};
use crate::spec::{Objective, Shape, Task};
use crate::workspace::stored_model::StoredModel;

/// The folder of one command's predictions.
pub struct PredictedFiles<'m> {
    model: &'m StoredModel,
    folder: PathBuf,
    /// All images lie below this folder, and their predictions have the same paths below their own.
    base: PathBuf,
    written: HashSet<PathBuf>,
}

fn gives_a_picture(objective: &Objective) -> bool {
    let has_pixels = objective.target.scale.is_some()
        && objective.target.may_lie_within([0.0, 1.0])
        && objective.target.classes <= 4;
    objective.predicts && (objective.task == Task::Segment || has_pixels)
}

impl<'m> PredictedFiles<'m> {
    pub fn are_made_by(model: &StoredModel) -> bool {
        model.trial.training.objectives.iter().any(gives_a_picture)
    }

    /// Without a `folder`, they go to one that is named after the trial.
    pub fn new(model: &'m StoredModel, folder: Option<&Path>, inputs: &[Input]) -> Self {
        let paths =
            Vec::from_iter(inputs.iter().filter_map(Input::path).filter_map(|path| std::path::absolute(path).ok()));
        let mut above = paths.first().into_iter().flat_map(|first| first.ancestors().skip(1));
        let base = above
            .find(|folder| paths.iter().all(|path| path.starts_with(folder)))
            .map(Path::to_path_buf)
            .unwrap_or_default();
        let folder = folder.map_or_else(|| format!("predicted-{}", model.id).into(), Path::to_path_buf);
        Self { model, folder, base, written: HashSet::new() }
    }

    /// Writes what an output has given for an `input`, which shows an area of this `size`. Any other `answer` is given back.
    pub fn write(
        &mut self,
        input: &Input,
        size: [usize; 2],
        (output, head): (usize, &Head),
        answer: Answer,
    ) -> Result<Answer> {
        let (shape, objective) =
            (self.model.trial.network.output_shape(output), &self.model.trial.training.objectives[output]);
        let bytes = match (&answer, shape) {
            _ if !gives_a_picture(objective) => None,
            (Answer::Grid(classes), Shape::Image { height, width, .. }) => {
                let nearest = |at: usize, from: usize, to: usize| (2 * at + 1) * from / (2 * to);
                let class = |pixel: usize| {
                    classes
                        [nearest(pixel / size[1], height, size[0]) * width + nearest(pixel % size[1], width, size[1])]
                    .0
                };
                Some(data::mask_file(&Vec::from_iter((0..size[0] * size[1]).map(class)), size, &head.labels))
            }
            (Answer::Values(values), _) => data::image_file(values, shape),
            _ => None,
        };
        let Some(bytes) = bytes else { return Ok(answer) };
        let path = self.path_for(input, head);
        if std::fs::read(&path).is_ok_and(|present| present != bytes) {
            return Err(Diagnostic::io(Code::Write, "write", &path, "it exists already")
                .help("`--to FOLDER` names another folder"));
        }
        let folder = path.parent().unwrap_or(&self.folder);
        std::fs::create_dir_all(folder).map_err(|error| Diagnostic::io(Code::Write, "make", folder, error))?;
        crate::export::files::write(&path, &bytes).map(|()| Answer::File(path.display().to_string()))
    }

    fn path_for(&mut self, input: &Input, head: &Head) -> PathBuf {
        let own = input
            .path()
            .and_then(|path| Some(std::path::absolute(path).ok()?.strip_prefix(&self.base).ok()?.with_extension("")));
        let own = own.filter(|own| own.components().all(|part| matches!(part, std::path::Component::Normal(_))));
        // A sample of an array is called `images.npy[7]`.
        let stem = || {
            Path::new(&input.name)
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .replace(['.', '['], "-")
                .replace(']', "")
        };
        let stem =
            self.folder.join(head.name.as_deref().unwrap_or_default()).join(own.unwrap_or_else(|| stem().into()));
        let numbered = |number: usize| {
            let mut name = stem.clone().into_os_string();
            name.push(if number == 1 { ".png".into() } else { format!("-{number}.png") });
            PathBuf::from(name)
        };
        (1..).map(numbered).find(|path| self.written.insert(path.clone())).expect("the numbers never end")
    }
}
