//! `exp report`: gathers what the HTML report shows besides the results, and writes it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::comparisons::comparisons;
use super::examination::{Examination, mistakes};
use super::results::ResultsSource;
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::export::files::{self, write};
use crate::export::pdf::PdfConverter;
use crate::frontend::{Request, World};
use crate::plan::Plan;
use crate::record::{CheckpointIndex, Listing, TrialId};
use crate::report::page::{self, Figure, Findings, Wording};
use crate::workspace::Workspace;
use crate::workspace::catalog::Catalog;
use crate::workspace::stored_model::StoredModel;
use crate::workspace::study_inputs::StudyInputs;

/// A file's text and its plan, with the trials that it has now.
type SpecSource = (Arc<(String, Figure)>, HashSet<TrialId>);

/// Where a report goes, and what it is to be like.
pub struct ReportRequest<'a> {
    pub to: &'a Path,
    pub plots: Option<&'a Path>,
    pub with_pdf: bool,
    pub wording: Wording,
    /// A watched page reloads itself. It is written often, so it does without running the best trial on its data.
    pub is_watched: bool,
}

/// Reports the `listings`, and returns the files written into `plots`.
pub fn report(
    workspace: &Workspace,
    listings: &[Listing],
    read_from: ResultsSource,
    &ReportRequest { to, plots, with_pdf, ref wording, is_watched }: &ReportRequest,
) -> Result<Vec<PathBuf>> {
    if listings.is_empty() {
        return Err(Diagnostic::error(Code::NoMatch, "there are no results to report").help("`exp run` makes some"));
    }
    let (catalog, request) = match read_from {
        ResultsSource::File(request) => (Catalog::open(workspace)?, Some(request)),
        ResultsSource::Store(catalog) => (catalog, None),
    };
    let mut sources = HashMap::new();
    let of_one = |listing @ Listing { run, rows }: &'_ Listing| {
        let source = sources.entry((run.file.clone(), run.flags.clone())).or_insert_with(|| {
            let request = request.clone().unwrap_or_else(|| Request::with_flags(run.file.clone().into(), &run.flags));
            source(workspace, &catalog, request)
        });
        let source = source.as_ref().filter(|(_, ids)| rows.iter().all(|row| ids.contains(&row.result.trial)));
        let mut findings = Findings { source: source.map(|(source, _)| Arc::clone(source)), ..Findings::default() };
        if source.is_none() {
            let gap =
                format!("The plan is left out, because {} no longer gives these trials on this machine.", run.file);
            findings.gaps.push(gap);
        }
        let leader = page::leader(listing).filter(|_| !is_watched);
        if let Some(Err(error)) = leader.map(|row| examine(workspace, &catalog, &row.result.trial, &mut findings)) {
            let gap = format!("The mistakes of `{}` are left out: {}", run.experiment, error.message);
            workspace.tell(&Diagnostic::new(Severity::Note, error.code, &gap));
            findings.gaps.push(gap);
        }
        findings
    };
    let page = page::page(listings, &Vec::from_iter(listings.iter().map(of_one)), wording, is_watched);
    // A plot may be still to come.
    if !is_watched {
        wording.check_used()?;
    }
    let plot_files = plots.map_or(Ok(Vec::new()), |folder| plot_files(folder, page.plots, with_pdf))?;
    plot_files.iter().try_for_each(|(path, contents)| files::check(path, contents))?;
    write(to, page.html.as_bytes())?;
    if let Some(folder) = plots {
        std::fs::create_dir_all(folder).map_err(|error| Diagnostic::io(Code::Write, "create", folder, error))?;
    }
    plot_files.into_iter().map(|(path, contents)| write(&path, &contents).map(|()| path)).collect()
}

/// Returns the path and the contents of each file for the `plots`, which come as names with their SVG.
fn plot_files(folder: &Path, plots: Vec<(String, String)>, with_pdf: bool) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let (converter, mut all) = (with_pdf.then(PdfConverter::new), Vec::new());
    for (name, svg) in plots {
        let (path, pdf) = (folder.join(name), converter.as_ref().map(|converter| converter.convert(&svg)));
        all.push((path.clone(), svg.into_bytes()));
        if let (Some(pdf), path) = (pdf, path.with_extension("pdf")) {
            let help = "install a font that has it, or replace the word with `--label`";
            let pdf = pdf.map_err(|cause| Diagnostic::io(Code::Write, "write", &path, cause).help(help))?;
            all.push((path, pdf));
        }
    }
    Ok(all)
}

/// Reads and plans a file without any diagnostics, because it may have become anything since it was run.
fn source(workspace: &Workspace, catalog: &Catalog, request: Request) -> Option<SpecSource> {
    let (here, machine) = (workspace.here.clone(), Some(workspace.machine.clone()));
    let quiet = Workspace::new(here, machine, workspace.ranks, workspace.store.clone(), false, &|_| {});
    let checked = quiet.load_to_plan(&request).ok()?;
    let text = checked.spaces.as_ref()?.redactor.conceal(&quiet.read(&request.file).ok()?.0);
    let (mut inputs, mut study) = StudyInputs::new(&quiet, checked, false).ok()?;
    inputs.store = Some(&catalog.store);
    study.forecast(&quiet.machine, &mut inputs);
    let plan = page::plan(&Plan::new(&study, &quiet.machine, |_| false, &CheckpointIndex::default()));
    Some((Arc::new((text, plan)), study.segments().map(|segment| segment.id.clone()).collect()))
}

fn examine(workspace: &Workspace, catalog: &Catalog, id: &TrialId, findings: &mut Findings) -> Result<()> {
    let model = StoredModel::load(workspace, catalog, id, None)?;
    findings.model = Some(Arc::clone(&model.trial.network));
    model.check_data_is_here()?;
    if let Some(examination) = Examination::new(workspace, catalog, &model)? {
        (findings.mistakes, findings.comparisons) = (mistakes(&examination)?, comparisons(&examination)?);
    }
    Ok(())
}
