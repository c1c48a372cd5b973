; A CPython builtin function that calls generated code, ten times faster than ctypes can.

; What generated code receives beside its buffers. It reports an error by setting fault, value and extent.
;                parallel_for, threads, fault, value, extent, poll, the time of the last look at signals
%Context = type { ptr, i64, i64, i64, i64, ptr, i64 }

; CPython's PyMethodDef: name, function, flags (128 is METH_FASTCALL) and docstring.
%MethodDefinition = type { ptr, ptr, i32, ptr }

@cinn_call_definition = global %MethodDefinition { ptr @CALL_NAME, ptr @call, i32 128, ptr null }
@CALL_NAME = private constant [10 x i8] c"cinn_call\00"
@FAULT_FORMAT = private constant [4 x i8] c"LLL\00"

; `self` is a tuple that starts with the address of the entry point and the number of threads. The arguments are
; C-contiguous buffers. Returns None, or the tuple (fault, value, extent).
define internal ptr @call(ptr %self, ptr %arguments, i64 %count) {
entry:
  %context = alloca %Context
  %buffers = alloca ptr, i64 %count
  %are_buffers = call i1 @find_data(ptr %arguments, i64 %count, ptr %buffers)
  br i1 %are_buffers, label %run, label %raise

run:
  %address = call i64 @integer_at(ptr %self, i64 0)
  %entry_point = inttoptr i64 %address to ptr
  %threads = call i64 @integer_at(ptr %self, i64 1)
  %initial = insertvalue %Context { ptr @parallel_for, i64 0, i64 0, i64 0, i64 0, ptr @poll, i64 0 }, i64 %threads, 1
  store %Context %initial, ptr %context

  ; Other libraries may have made this thread flush subnormals. Workers are started in here, and inherit the default.
  %python_thread = call ptr @PyEval_SaveThread()
  %float_mode = call i64 @enter_default_float_mode()
  call void %entry_point(ptr %context, ptr %buffers)
  call void @set_float_mode(i64 %float_mode)
  call void @PyEval_RestoreThread(ptr %python_thread)

  %final = load %Context, ptr %context
  %fault = extractvalue %Context %final, 2
  switch i64 %fault, label %return_fault [ i64 0, label %return_none  i64 -1, label %raise ]

return_none:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct

return_fault:
  %value = extractvalue %Context %final, 3
  %extent = extractvalue %Context %final, 4
  %record = call ptr (ptr, ...) @Py_BuildValue(ptr @FAULT_FORMAT, i64 %fault, i64 %value, i64 %extent)
  ret ptr %record

raise:
  ret ptr null
}

; Called between loop iterations. Every 50 ms it runs Python's signal handlers, and sets the fault to -1 if one raises.
define internal void @poll(ptr %context) {
entry:
  %last.field = getelementptr %Context, ptr %context, i64 0, i32 6
  %last = load i64, ptr %last.field
  %now = call i64 @nanoseconds()
  %elapsed = sub i64 %now, %last
  %is_due = icmp ugt i64 %elapsed, 50000000
  br i1 %is_due, label %note, label %done

note:
  store i64 %now, ptr %last.field
  %is_first = icmp eq i64 %last, 0  ; a short loop never waits for the GIL
  br i1 %is_first, label %done, label %look

look:
  %gil = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %gil)
  %fault = sext i32 %outcome to i64
  %fault.field = getelementptr %Context, ptr %context, i64 0, i32 2
  store i64 %fault, ptr %fault.field
  br label %done

done:
  ret void
}

; Stores the address of each object's data in `buffers`. Returns false, with an exception set, if one has none.
define internal i1 @find_data(ptr %objects, i64 %count, ptr %buffers) {
entry:
  %view = alloca [80 x i8], align 8  ; a Py_buffer, which starts with the address
  br label %next

next:
  %i = phi i64 [ 0, %entry ], [ %following, %record ]
  %any_left = icmp slt i64 %i, %count
  br i1 %any_left, label %request, label %done

request:
  %object.slot = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.slot
  %error = call i32 @PyObject_GetBuffer(ptr %object, ptr %view, i32 0)  ; PyBUF_SIMPLE: bfloat16 has no format
  %granted = icmp eq i32 %error, 0
  br i1 %granted, label %record, label %refused

record:
  %data = load ptr, ptr %view
  %data.slot = getelementptr ptr, ptr %buffers, i64 %i
  store ptr %data, ptr %data.slot
  call void @PyBuffer_Release(ptr %view)  ; the caller's reference keeps the data in place
  %following = add i64 %i, 1
  br label %next

done:
  ret i1 true

refused:
  ret i1 false
}

define internal i64 @integer_at(ptr %tuple, i64 %position) {
  %item = call ptr @PyTuple_GetItem(ptr %tuple, i64 %position)
  %integer = call i64 @PyLong_AsLong(ptr %item)
  ret i64 %integer
}

; The counter that generated code times its steps with.
define i64 @cinn_ticks() {
  %ticks = call i64 @llvm.readcyclecounter()
  ret i64 %ticks
}

@_Py_NoneStruct = external global i8
declare void @PyBuffer_Release(ptr)
declare i32 @PyErr_CheckSignals()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i64 @PyLong_AsLong(ptr)
declare i32 @PyObject_GetBuffer(ptr, ptr, i32)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @Py_BuildValue(ptr, ...)
declare void @Py_IncRef(ptr)
