//! Steps from the unwinder of C++ and Rust while it enters an exception's handler.

use super::{ResolvedPc, Walker};
use calor_unwind::{LinkAddress, Memory, Pc, ProcessAddress, Registers, Stop};

impl Walker<'_> {
    /// The unwinder writes the handler's registers over the saved ones, the return address among them. That is still the
    /// first one if it follows a call of this very function. The others cannot be checked, and are forgotten.
    #[cold]
    pub(super) fn step_from_unwinder(
        &mut self,
        frame: &ResolvedPc,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let mut stepped = registers.clone();
        self.step_by_full_table(frame, &mut stepped, memory)?;
        let caller = self.resolve(Pc::ReturnAddress(ProcessAddress(stepped.pc))).ok_or(Stop::Broken)?;
        if self.calls_unwinder(&caller, frame) != Some(true) {
            return Err(Stop::Broken);
        }
        for &number in self.modules.arch.preserved() {
            stepped.forget(number);
        }
        *registers = stepped;
        Ok(())
    }

    fn calls_unwinder(&self, caller: &ResolvedPc, unwinder: &ResolvedPc) -> Option<bool> {
        let module = self.modules.get(caller.module);
        let distance = self.modules.arch.direct_call_distance(module.bytes_before(caller.pc.address()))?;
        let last_byte = module.link_address(caller.pc.inside())?;
        let target = LinkAddress((last_byte.0 + 1).wrapping_add_signed(distance));
        let binary = module.binary.as_ref()?;
        if let Some(name) = binary.imported_at(target) {
            return Some(name.starts_with(b"_Unwind_"));
        }
        let function = binary.tables.as_ref()?.function_at(module.link_address(unwinder.pc.inside())?)?;
        Some(caller.module == unwinder.module && function.start == target)
    }
}
