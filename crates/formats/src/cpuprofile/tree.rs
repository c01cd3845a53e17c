//! The nodes of a document into stacks.

use super::ROOT;
use super::document::{Document, Node};
use super::lines::LineDealer;
use crate::Error;
use crate::builder::Builder;
use crate::error::check_limit;
use calor_profile::{Category, FrameId, MAX_STACK_DEPTH, StackEnd, StackId, StackNode};
use rustc_hash::FxHashMap;

/// The module of the engine's own nodes and of native functions.
const NO_SCRIPT: &str = "[no script]";
/// ArkTS gives functions with these tags the place of their caller.
const NATIVE_TAGS: [Category; 3] = [Category::Builtin, Category::Napi, Category::ArkUiEngine];

/// What lies above a node.
enum Parent {
    /// The node at this position.
    Node(usize),
    /// A node that the document has lost.
    Lost,
    Nothing,
}

#[derive(Clone, Copy)]
struct Stack {
    id: StackId,
    depth: usize,
    end: StackEnd,
}

/// Makes the stacks of the nodes that samples ask for.
pub(super) struct Tree<'a> {
    document: &'a Document,
    /// `None` for an id that different functions have.
    positions: FxHashMap<i64, Option<usize>>,
    /// The node that lists each id among its children.
    listed_by: FxHashMap<i64, usize>,
    /// Each node's stack, once known.
    stacks: Vec<Option<Stack>>,
    /// For the nodes that have samples, unless the document gives no lines for them.
    dealers: FxHashMap<usize, Option<LineDealer>>,
    stacks_at_lines: FxHashMap<(usize, u32), StackId>,
}

impl<'a> Tree<'a> {
    pub fn new(document: &'a Document) -> Self {
        let (mut positions, mut listed_by) = (FxHashMap::default(), FxHashMap::default());
        for (index, node) in document.nodes.iter().enumerate() {
            if let Some(id) = node.id {
                let position = positions.entry(id).or_insert(Some(index));
                *position = position.filter(|&first| document.nodes[first].call == node.call);
            }
            listed_by.extend(node.children.iter().map(|&child| (child, index)));
        }
        let (dealers, stacks_at_lines) = Default::default();
        Self {
            document,
            positions,
            listed_by,
            stacks: vec![None; document.nodes.len()],
            dealers,
            stacks_at_lines,
        }
    }

    /// The position of the node with an id, or `None` if a trace has lost it.
    pub fn position(&self, id: i64) -> Result<Option<usize>, Error> {
        let problem = match self.positions.get(&id) {
            Some(&Some(position)) => return Ok(Some(position)),
            Some(None) => "has twice",
            None if self.document.may_lack_nodes => return Ok(None),
            None => "does not have",
        };
        Err(Error::Invalid(format!("the CPU profile refers to node {id}, which it {problem}")))
    }

    fn parent(&self, position: usize) -> Result<Parent, Error> {
        let node = &self.document.nodes[position];
        if let Some(parent) = node.outer.or_else(|| self.listed_by.get(&node.id?).copied()) {
            return Ok(Parent::Node(parent));
        }
        let Some(id) = node.parent else { return Ok(Parent::Nothing) };
        // Some writers give the root a parent, such as 0 or -1. In a trace the first node need not be the root.
        let is_root = position == 0 && (id <= 0 || !self.document.may_lack_nodes);
        if is_root && !self.positions.contains_key(&id) {
            return Ok(Parent::Nothing);
        }
        Ok(self.position(id)?.map_or(Parent::Lost, Parent::Node))
    }

    /// The same, but the root is no frame, and so no caller.
    fn caller(&self, position: usize) -> Result<Parent, Error> {
        let parent = self.parent(position)?;
        if let Parent::Node(up) = parent
            && self.document.nodes[up].call.name == ROOT
            && matches!(self.parent(up)?, Parent::Nothing)
        {
            return Ok(Parent::Nothing);
        }
        Ok(parent)
    }

    /// The stack of a node's next sample, which ends at one of the lines that the node has counted.
    pub fn next_stack(
        &mut self,
        node: Option<usize>,
        builder: &mut Builder,
    ) -> Result<(StackId, StackEnd), Error> {
        let (stack, end) = self.stack(node, builder)?;
        let Some(position) = node else { return Ok((stack, end)) };
        let node = &self.document.nodes[position];
        let Some(dealer) = self.dealers.entry(position).or_insert_with(|| LineDealer::new(&node.lines))
        else {
            return Ok((stack, end));
        };
        let line = dealer.next_line();
        if let Some(&known) = self.stacks_at_lines.get(&(position, line)) {
            return Ok((known, end));
        }
        let (caller, frame) = (builder.profile.stacks[stack].caller, frame(node, line, builder)?);
        let stack = builder.profile.stacks.intern(StackNode { caller, frame });
        self.stacks_at_lines.insert((position, line), stack);
        Ok((stack, end))
    }

    /// The stack of the node at a position, or of a lost node, and why the stack ends.
    pub fn stack(
        &mut self,
        node: Option<usize>,
        builder: &mut Builder,
    ) -> Result<(StackId, StackEnd), Error> {
        let (mut next, mut unknown) = (node.map_or(Parent::Lost, Parent::Node), Vec::new());
        let mut known = loop {
            match next {
                Parent::Nothing => break None,
                Parent::Lost => {
                    let id = builder.cut();
                    let id = builder.profile.stacks.intern(StackNode { caller: None, frame: id });
                    break Some(Stack { id, depth: 1, end: StackEnd::NotInFile });
                }
                Parent::Node(node) if self.stacks[node].is_some() => break self.stacks[node],
                Parent::Node(_) if unknown.len() == self.stacks.len() => {
                    return Err(Error::invalid("the nodes of the CPU profile call each other in a circle"));
                }
                Parent::Node(node) => {
                    unknown.push(node);
                    next = self.caller(node)?;
                }
            }
        };
        for node in unknown.into_iter().rev() {
            let (depth, end) =
                known.map_or((1, StackEnd::Unchecked), |caller| (caller.depth + 1, caller.end));
            check_limit(depth, MAX_STACK_DEPTH, "frames in a stack")?;
            let frame = frame(&self.document.nodes[node], self.document.nodes[node].call.line, builder)?;
            let id =
                builder.profile.stacks.intern(StackNode { caller: known.map(|caller| caller.id), frame });
            known = Some(Stack { id, depth, end });
            self.stacks[node] = known;
        }
        let stack = known.expect("the walk starts at a node or at the mark of a lost one");
        Ok((stack.id, stack.end))
    }
}

fn frame(node: &Node, line: u32, builder: &mut Builder) -> Result<FrameId, Error> {
    let (call, (name, tag)) = (&node.call, node.function());
    let url = call.url.trim_end_matches('/');
    let module = builder.module(if url.is_empty() { NO_SCRIPT } else { url });
    let function = if tag.is_some_and(|tag| NATIVE_TAGS.contains(&tag)) && !name.is_empty() {
        builder.function(module, name)
    } else if node.own_tag.is_some() && !name.is_empty() {
        // Calor wrote the node, so the name is final.
        builder.function_at(module, name, url, call.line)
    } else {
        builder.defined_function(module, name, call.line, call.column)
    };
    let location = builder.location(function, url, line);
    builder.tagged_frame(&[location], tag)
}
