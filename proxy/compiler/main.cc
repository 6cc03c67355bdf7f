// devgate-compile: started by a broker, never by hand.
#include "proxy/compiler/serve.h"

int main() { devgate::compiler::serve(); }
