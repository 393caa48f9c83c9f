//! Loads files and their imports. Each file is read once, and its names are checked before anything is evaluated.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::{Definition, names};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source};
use crate::frontend::eval::{FrameOwner, Lookup, Scope};
use crate::frontend::stdlib::LIBRARY;
use crate::frontend::syntax::{self, Import, Name, SyntaxFile};
use crate::frontend::world::{Insight, World, locate};

const MAX_IMPORT_DEPTH: usize = 100;

/// A file whose imports are loaded and whose names are checked.
pub struct Module {
    pub frame: FrameOwner,
    /// The imported names, which the declarations can see around them.
    pub imports: Scope,
    /// What the declarations themselves read.
    pub usage: names::Usage,
    /// All names of the file, both imported and declared.
    pub names: Vec<Name>,
    /// Each import's name in this file, its name in its own module, and that module.
    pub imported: Vec<(Name, Name, Rc<Module>)>,
    /// The module's name, if it is in the standard library.
    pub library: Option<String>,
}

impl Module {
    /// Clears the cached values of this module and of all that it imports.
    pub fn forget(&self) {
        let (mut seen, mut left) = (std::collections::HashSet::new(), vec![self]);
        while let Some(module) = left.pop() {
            module.frame.forget();
            for (.., from) in &module.imported {
                if seen.insert(Rc::as_ptr(from)) {
                    left.push(from);
                }
            }
        }
    }
}

/// Parses and links each file once, and detects cycles of imports.
pub struct ModuleLoader<'w> {
    world: &'w dyn World,
    /// A module is `None` while its own imports are being loaded.
    modules: HashMap<PathBuf, Option<Rc<Module>>>,
    depth: usize,
    /// The errors in the syntax and names of all files so far. They leave what they do not spoil to be evaluated.
    pub diagnostics: Vec<Diagnostic>,
    /// The user's files that have been parsed.
    pub sources: Vec<Arc<Source>>,
}

impl<'w> ModuleLoader<'w> {
    pub fn new(world: &'w dyn World) -> Self {
        Self { world, modules: HashMap::new(), depth: 0, diagnostics: Vec::new(), sources: Vec::new() }
    }

    pub fn parse_entry(&mut self, path: &Path) -> Result<SyntaxFile> {
        let (source, identity) = self.read(path)?;
        self.modules.insert(identity, None);
        Ok(self.parse(&source))
    }

    fn parse(&mut self, source: &Arc<Source>) -> SyntaxFile {
        let (file, diagnostics) = syntax::parse_file(source);
        self.diagnostics.extend(diagnostics);
        self.sources.extend((source.origin != Origin::Library).then(|| Arc::clone(source)));
        file
    }

    fn read(&self, path: &Path) -> Result<(Arc<Source>, PathBuf)> {
        let (text, identity) = self.world.read(path)?;
        Ok((Source::new(path.display().to_string(), &text, Origin::File(path.to_owned())), identity))
    }

    pub fn link(&mut self, imports: &[Import], mut declarations: Vec<Definition>) -> Module {
        let (mut scope, mut names, mut imported) = (Scope::default(), Vec::new(), Vec::new());
        for import in imports {
            let module = self.load(import).map_err(|error| self.diagnostics.push(error)).ok();
            for (name, alias) in &import.names {
                if let Some(module) = &module {
                    if let Some(slot) = module.frame.slot(&name.text) {
                        for from in [&name.span, &alias.span] {
                            self.world.observe(Insight::Link { from, to: &slot.definition().name.span });
                        }
                        scope = scope.bind(alias, Lookup::Lazy(slot));
                        names.push(alias.clone());
                        imported.push((alias.clone(), name.clone(), Rc::clone(module)));
                        continue;
                    }
                    self.diagnostics.push(undeclared(module, import, name));
                }
                if !declarations.iter().any(|known| known.is(&alias.text)) {
                    declarations.push(Definition::damaged(alias));
                }
            }
        }
        let names::Resolver { usage, diagnostics, .. } = names::file(&names, &declarations);
        self.diagnostics.extend(diagnostics);
        names.extend(declarations.iter().map(|definition| definition.name.clone()));
        let frame = FrameOwner::new(declarations.into(), &scope);
        Module { frame, imports: scope, usage, names, imported, library: None }
    }

    fn load(&mut self, import: &Import) -> Result<Rc<Module>> {
        let (source, identity) = match &import.from {
            syntax::ImportPath::File(text) => {
                self.read(&locate(self.world, &import.span.source, text)).map_err(|error| error.blame(&import.span))?
            }
            syntax::ImportPath::Library(name) => {
                let (_, text) =
                    LIBRARY.iter().find(|(known, _)| known == name).ok_or_else(|| no_library(name, import))?;
                (Source::new(name, text, Origin::Library), PathBuf::from(name))
            }
        };
        match self.modules.get(&identity) {
            Some(Some(module)) => return Ok(Rc::clone(module)),
            Some(None) => {
                let message = format!("{} imports itself through this", source.name);
                return Err(Diagnostic::error(Code::Cycle, message).at(&import.span));
            }
            None if self.depth == MAX_IMPORT_DEPTH => {
                let message = format!("imports may nest {MAX_IMPORT_DEPTH} deep at most");
                return Err(Diagnostic::error(Code::Limit, message).at(&import.span));
            }
            None => {}
        }
        self.modules.insert(identity.clone(), None);
        let file = self.parse(&source);
        self.depth += 1;
        let library = (source.origin == Origin::Library).then(|| source.name.clone());
        let module = Rc::new(Module { library, ..self.link(&file.imports, Definition::all(&file.declarations)) });
        self.depth -= 1;
        self.modules.insert(identity, Some(Rc::clone(&module)));
        Ok(module)
    }
}

fn undeclared(module: &Module, import: &Import, name: &Name) -> Diagnostic {
    let declared = || module.frame.definitions().iter().map(|definition| &*definition.name.text);
    Diagnostic::error(Code::UnknownName, format!("{} does not declare `{name}`", import.span.text()))
        .at(&name.span)
        .help(format!("it declares {}", syntax::list(declared())))
        .suggest(&name.text, declared())
}

fn no_library(name: &str, import: &Import) -> Diagnostic {
    let known = || LIBRARY.iter().map(|(name, _)| *name);
    let error = |message: String| Diagnostic::error(Code::UnknownName, message).at(&import.span);
    if let Some(whole) = known().find(|known| import.names.iter().any(|(last, _)| format!("{name}.{last}") == *known)) {
        let help = format!("name what to import, as in `use {whole}.{{a, b}}`; `exp doc {whole}` lists it");
        return error(format!("`{whole}` is a module, and cannot be imported whole")).help(help);
    }
    let modules = syntax::list(known());
    error(format!("there is no module `{name}`"))
        .help(format!("the standard library has {modules}; a file is imported with `use \"file.exp\".name`"))
        .suggest(name, known())
}
