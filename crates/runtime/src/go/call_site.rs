//! Finds the caller that a chain of frame pointers skips.
//!
//! Before Go 1.21, `systemstack` and `asmcgocall` have no frame on x86-64. The chain then goes on with their caller's
//! caller. The code itself shows the call in between: Go never calls either function through a pointer.

use super::Go;
use calor_binary::GoFunction;
use calor_unwind::{Address, LinkAddress};

const CALL: u8 = 0xe8;
const LEA: u8 = 0x8d;

/// The return address of the one call of `switch` that fits. `closure` is the function that it runs, if that is Go's,
/// and `outer` is the return address of its caller.
pub(super) fn find(
    go: &Go,
    switch: &GoFunction<'_>,
    closure: Option<&GoFunction<'_>>,
    outer: LinkAddress,
) -> Option<LinkAddress> {
    let by_call = go.direct_callee(outer);
    let caller = match &by_call {
        Some(caller) => caller.clone(),
        // Only the function that defines a closure refers to it, which is checked below.
        None => {
            let closure_name = closure?.name();
            let (name, _) = closure_name.rsplit_once(".func")?;
            go.functions().find(|function| function.name() == name)?
        }
    };
    let calls: Vec<_> = relative_operands(go, &caller)
        .filter(|operand| operand.before[1] == CALL && operand.target == switch.range.start)
        .map(|operand| operand.end)
        .collect();
    if let ([only], Some(_)) = (&calls[..], by_call) {
        return Some(*only);
    }

    // A closure is made just before the call that runs it, from its function's address or from a pointer to that.
    let entry = closure?.range.start;
    let points_to_entry =
        |at| go.binary.elf.loaded(at).is_some_and(|it| it.starts_with(&entry.0.to_le_bytes()));
    let mut uses = relative_operands(go, &caller).filter(|operand| {
        operand.before[0] == LEA && (operand.target == entry || points_to_entry(operand.target))
    });
    let (Some(only), None) = (uses.next(), uses.next()) else { return None };
    calls.into_iter().find(|&call| call > only.end)
}

/// Four bytes of code, taken for a distance from their end.
struct RelativeOperand {
    /// The opcode of a call is the last of these, and that of a `lea` the first.
    before: [u8; 2],
    end: LinkAddress,
    target: LinkAddress,
}

fn relative_operands(go: &Go, function: &GoFunction<'_>) -> impl Iterator<Item = RelativeOperand> {
    go.code_of(function).windows(6).zip(function.range.start.0 + 6..).map(|(bytes, end)| {
        let distance = i32::from_le_bytes([bytes[2], bytes[3], bytes[4], bytes[5]]);
        let end = LinkAddress(end);
        RelativeOperand { before: [bytes[0], bytes[1]], end, target: end.plus(distance.into()) }
    })
}
