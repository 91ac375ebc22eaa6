PARTS = microtvm_rpc_server microtvm_rpc_common graph_executor graph_executor_module common memory

build/main:
	$(MAKE) -C crt BUILD_DIR=../build CRT_CONFIG=../src/crt_config.h \
		EXTRA_CFLAGS="$(FLAGS) -std=c99 -Werror" $(PARTS)
	cd build && $(CC) -w -I../crt/include -c ../model/codegen/host/src/*.c
	$(CXX) $(FLAGS) -std=c++11 -Werror -Icrt/include -o $@ src/*.cc build/*.o $(PARTS:%=build/lib%.a)
