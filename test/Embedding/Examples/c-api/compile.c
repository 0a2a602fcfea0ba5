/* Fuses the graph that is its argument, prints it, lowers it, and prints it again. */
#include <flash-c/Passes.h>

#include <stdio.h>

static void print(MlirStringRef text, void *file) { fwrite(text.data, 1, text.length, file); }

static MlirStringRef text(const char *letters) { return mlirStringRefCreateFromCString(letters); }

static bool runAndPrint(MlirPassManager pm, MlirModule module) {
  const MlirOperation op = mlirModuleGetOperation(module);
  const bool ok = mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(pm, op));
  mlirOperationPrint(op, print, stdout);
  mlirPassManagerDestroy(pm);
  return ok;
}

int main(int argc, char **argv) {
  if (argc != 2)
    return 2;

  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirFlashRegisterDialects(registry);
  MlirContext context = mlirContextCreateWithRegistry(registry, false);

  MlirPassManager fuse = mlirPassManagerCreate(context);
  MlirOpPassManager passes = mlirPassManagerGetAsOpPassManager(fuse);
  if (mlirLogicalResultIsFailure(mlirFlashAddFusePipeline(passes, text("strict"), print, stderr)))
    return 1;

  /* Any pass can be added by name. */
  mlirFlashRegisterPasses();
  const MlirStringRef fit = text("flash-legalize{target=cpu}");
  if (mlirLogicalResultIsFailure(mlirOpPassManagerAddPipeline(passes, fit, print, stderr)))
    return 1;

  MlirPassManager lower = mlirPassManagerCreate(context);
  passes = mlirPassManagerGetAsOpPassManager(lower);
  if (mlirLogicalResultIsSuccess(mlirFlashAddPipeline(passes, text("speed=11"), print, stdout)) ||
      mlirLogicalResultIsFailure(mlirFlashAddPipeline(passes, text("target=cpu"), print, stderr)))
    return 1;

  MlirModule module = mlirModuleCreateParse(context, text(argv[1]));
  if (mlirModuleIsNull(module) || !runAndPrint(fuse, module) || !runAndPrint(lower, module))
    return 1;
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  mlirDialectRegistryDestroy(registry);
  return 0;
}
